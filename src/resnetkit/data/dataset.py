"""A data set after reading: its classes, its splits, and what was left out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import PurePath

import numpy as np
import xxhash
from PIL import Image

from resnetkit.data.audit import findings
from resnetkit.data.audit.bursts import bursts
from resnetkit.data.audit.duplicates import LookAlikes
from resnetkit.data.audit.findings import Copy, Findings, Problem
from resnetkit.data.audit.holdout import group_keys, hold_out
from resnetkit.data.audit.signatures import joined
from resnetkit.data.images.preprocessing import Preprocessing, is_small
from resnetkit.data.loading.pictures import Pictures
from resnetkit.data.loading.store import ImageStore
from resnetkit.data.matching import match, match_numbers
from resnetkit.data.sampling import strata_of, subsample
from resnetkit.data.sources.listing import SPLITS, VALIDATION, class_name, loose_name
from resnetkit.data.sources.options import TaskName
from resnetkit.support.errors import UserError
from resnetkit.support.progress import SILENT, Progress
from resnetkit.support.text import counted, some

LEFT_OUT = -1
NAMED_IN_NOTES = 5
ASSURED = 3  # validation pictures of a class. More would have photos change splits as others arrive.


@dataclass(frozen=True, eq=False)
class Split:
    """Some readable pictures of a data set. `rows` are their places in it."""

    name: str
    dataset: Dataset
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def labels(self) -> np.ndarray:
        return self.dataset.labels[self.rows]

    @cached_property
    def strata(self) -> np.ndarray:
        """An int64 for each picture: its class, its rarest label, or the quantile of its number."""
        return strata_of(self.labels)

    @cached_property
    def fingerprints(self) -> np.ndarray:
        return self.dataset.store.fingerprints[self.rows]

    @cached_property
    def names(self) -> list[str]:
        return [self.dataset.store.images.names[row] for row in self.rows.tolist()]

    def counts(self) -> np.ndarray:
        """The number of pictures that have each of the data set's classes, labels or numbers."""
        if self.dataset.task == "single-label":
            return np.bincount(self.labels, minlength=len(self.dataset.classes))
        return (
            self.labels.sum(axis=0)
            if self.dataset.task == "multi-label"
            else np.full(self.labels.shape[1], len(self))
        )

    def image(self, index: int) -> Image.Image:
        return self.dataset.image(int(self.rows[index]))

    def subset(self, indices: np.ndarray | slice | list[int]) -> Split:
        return Split(self.name, self.dataset, self.rows[indices])

    def sample(self, count: int) -> Split:
        """At most `count` pictures, as evenly from the strata as those allow, chosen by content."""
        return self.subset(subsample(self.strata, count, self.fingerprints))

    def group_keys(self, with_bursts: bool = False) -> np.ndarray:
        """A random uint64 for each picture, shared by those that stay together: look-alikes and groups."""
        dataset = self.dataset
        area = dataset.store.sizes[self.rows].prod(axis=1)
        # Low keys are held out, so a burst must not take its lowest. Look-alikes alone still do, because
        # stored checkpoints resume only on the split that they began with.
        ties = self.fingerprints.byteswap() if with_bursts else self.fingerprints
        seniority = np.lexsort((ties, np.array([len(name) for name in self.names]), -area))
        groups = [dataset.groups[row] for row in self.rows.tolist()] if dataset.groups else []
        alike = [dataset.store.look_alikes.groups[self.rows]]
        if with_bursts:
            classes = self.labels if self.labels.ndim == 1 else np.zeros(len(self), int)
            alike.append(bursts(dataset.store.signatures()["grey"], self.rows, classes))
        return group_keys(self.fingerprints, seniority, alike, groups)

    def copies_of(self, fingerprints: np.ndarray) -> np.ndarray:
        """A mask of the pictures with these fingerprints, and of copies of any in the data that has one."""
        store, exact = self.dataset.store, np.isin(self.fingerprints, fingerprints)
        originals = np.flatnonzero(np.isin(store.fingerprints, fingerprints))
        if exact.all() or not len(originals):
            return exact
        rows = np.concatenate([self.rows, originals])
        numbers = store.copies(rows, np.isin(rows, originals))
        return np.isin(numbers[: len(self)], numbers[len(self) :])

    def copies_from(self, other: Split, progress: Progress = SILENT) -> np.ndarray:
        """A mask of the pictures that are copies of those of `other`, which is of another data set."""
        ours, theirs = self.dataset.store, other.dataset.store
        places = np.concatenate([self.rows, other.rows])

        def image_of(row: int) -> Image.Image:
            return (ours if row < len(self) else theirs).comparable(int(places[row]))

        with progress.task("Looking for copies"):
            signatures = joined(ours.signatures()[self.rows], theirs.signatures()[other.rows])
            names = [list(map(split.dataset.label_text, split.rows)) for split in (self, other)]
            labels = np.unique(np.concatenate(names), return_inverse=True)[1]
            look_alikes = LookAlikes(signatures, labels, image_of if ours.format.channels in (1, 3) else None)
        rows = np.arange(len(signatures))
        numbers = look_alikes.copies(rows, rows < len(self), progress)
        return np.isin(numbers[: len(self)], numbers[len(self) :])

    def pictures(self, preprocessing: Preprocessing, progress: Progress = SILENT) -> Pictures:
        return self.dataset.store.pictures(preprocessing, progress).subset(self.rows)

    def statistics(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """Each channel's mean and deviation on a scale of 0..1, from about two million pixels."""
        preprocessing = self.dataset.preprocessing
        count = max(32, 2_000_000 // int(np.prod(preprocessing.size)))
        pictures = self.pictures(preprocessing)[np.argsort(self.fingerprints)[:count]]
        planes = [pictures[..., channel] / np.float64(255) for channel in range(preprocessing.channels)]
        mean, deviation = np.array([[plane.mean(), plane.std()] for plane in planes]).T
        if preprocessing.deep:  # A band may vary over a tiny part of the range that all bands share.
            return tuple(mean.tolist()), tuple(np.where(deviation < 1e-6, 0.01, deviation).tolist())
        return tuple(mean.round(4).tolist()), tuple(deviation.clip(min=0.01).round(4).tolist())


@dataclass(frozen=True, eq=False)
class Dataset:
    """Made by `open_dataset`. Its methods give new data sets over the same pictures."""

    name: str
    task: TaskName
    task_reason: str  # A clause, such as "the column tags gives some pictures several labels".
    classes: tuple[str, ...]  # The names of the classes, of the labels, or of the numbers.
    store: ImageStore
    labels: np.ndarray  # By task: int64 (N,), bool (N, L), or float64 (N, K) in the user's units.
    split_ids: np.ndarray  # each picture's place in SPLITS, or LEFT_OUT
    groups: Sequence[str]  # pictures with the same text here stay in one split; may be empty
    numbered: bool  # the source has numbers for labels, and no class names
    size: tuple[int, int]  # height and width of a typical picture
    preprocessing: Preprocessing
    unreadable: tuple[Problem, ...] = ()
    left_out: tuple[Problem, ...] = ()  # readable, but of no use to this model or this training
    unlabelled: tuple[Problem, ...] = ()  # One of the notes names them.
    notes: tuple[str, ...] = ()

    @property
    def small(self) -> bool:
        return is_small(self.size)

    @cached_property
    def rows(self) -> np.ndarray:
        return np.flatnonzero(self.split_ids != LEFT_OUT)

    @cached_property
    def splits(self) -> dict[str, Split]:
        """Those of `train`, `validation` and `test` that have pictures. Data without splits is `train`."""
        splits = (
            Split(name, self, np.flatnonzero(self.split_ids == split_id))
            for split_id, name in enumerate(SPLITS)
        )
        return {split.name: split for split in splits if len(split)}

    @property
    def train(self) -> Split:
        if "train" not in self.splits:
            raise UserError(f"{self.name} has no readable pictures to train on.")
        return self.splits["train"]

    @property
    def digest(self) -> str:
        """Changes with any picture, label or split, and with their order."""
        parts = self.store.fingerprints, self.labels, self.split_ids
        return xxhash.xxh3_128_hexdigest(
            ascii(self.classes).encode() + b"".join(p[self.rows].tobytes() for p in parts)
        )

    def image(self, index: int) -> Image.Image:
        """A picture to look at."""
        return self.store.image(index)

    def label_text(self, row: int) -> str:
        """A picture's class, labels or numbers, for people. Only equal targets give equal text."""
        if self.task == "single-label":
            return self.classes[self.labels[row]]
        if self.task == "multi-label":
            return ", ".join(compress(self.classes, self.labels[row])) or "no label"
        return ", ".join(f"{value:.15g}" for value in self.labels[row])

    def findings(self, faults_only: bool = False) -> Findings:
        """With `faults_only`, nothing is decoded for the sake of `duplicates`, which may then lack some."""
        rows = self.rows

        def copy(place: int, exact: bool) -> Copy:
            row = int(rows[place])
            return Copy(
                self.store.images.names[row], self.label_text(row), SPLITS[self.split_ids[row]], row, exact
            )

        kinds = _target_ids(self.labels[rows]) * len(SPLITS) + self.split_ids[rows] if faults_only else rows
        groups = findings.copy_groups(self.store.copies(rows, kinds), self.store.fingerprints[rows], copy)
        splits = {
            name: dict(zip(self.classes, split.counts().tolist(), strict=True))
            for name, split in self.splits.items()
        }
        numbers = self.labels[rows].T if self.task == "regression" and len(rows) else ()
        return Findings(
            name=self.name,
            classes={name: sum(counts[name] for counts in splits.values()) for name in self.classes},
            splits=splits,
            sizes=findings.size_range(self.store.sizes[rows]),
            unreadable=list(self.unreadable),
            duplicates=[
                group for group in groups if not findings.conflicts(group) and not findings.leaks(group)
            ],
            conflicts=list(filter(findings.conflicts, groups)),
            leaks=list(filter(findings.leaks, groups)),
            notes=[*self.notes, *findings.missing_classes(splits)],
            task=self.task,
            task_reason=self.task_reason,
            pictures={name: len(split) for name, split in self.splits.items()},
            numbers=dict(zip(self.classes, map(findings.spread, numbers), strict=False)),
            unlabelled=list(self.unlabelled),
        )

    def in_colour(self) -> Dataset:
        """With three channels, for grey pictures that meet a network made for colour."""
        wanted = self.preprocessing.pixel_format._replace(channels=3)
        return replace(self, preprocessing=self.preprocessing.with_format(wanted))

    def with_validation(
        self,
        fraction: float = 0.15,
        at_most: int | None = None,
        progress: Progress = SILENT,
        bursts: bool = False,
    ) -> Dataset:
        """Hold out training pictures of each stratum, unless there is a validation split already."""
        if "validation" in self.splits or not fraction or at_most == 0:
            return self
        train = self.train
        split_ids = self.split_ids.copy()
        held = train.subset(
            hold_out(train.group_keys(bursts), train.strata, fraction, at_most, ASSURED if bursts else 1)
        )
        split_ids[held.rows] = VALIDATION
        _note_thin_classes(progress, held, train)
        return replace(self, split_ids=split_ids)

    def with_classes(
        self, classes: Sequence[str], progress: Progress = SILENT, is_foreign: bool = False
    ) -> Dataset:
        """Label by a model's classes, matched by name. Pictures of other classes go to `left_out`.

        A model `is_foreign` if it was trained elsewhere and came without class names.
        """
        if self.task == "regression":
            matching = match_numbers(self.classes, classes)
        else:
            in_folders = self.task == "single-label" and self._is_in_folders()
            matching = match(
                self.classes, classes, by_number=self.numbered, in_folders=in_folders, is_foreign=is_foreign
            )
        if matching.note:
            progress.note(matching.note)
        places = np.array(matching.places, int)
        if self.labels.ndim == 2 and max(matching.places, default=0) >= 0:
            return self._with_columns(tuple(classes), places, progress)
        strangers = self.rows if self.labels.ndim == 2 else self.rows[places[self.labels[self.rows]] < 0]
        if len(strangers) == len(self.rows):
            raise UserError(
                f"The model knows none of the classes of {self.name} ({some(list(self.classes))}). "
                f"Its own are {some(list(classes))}."
            )
        hints = {loose_name(name): f' (it has "{name}")' for name in classes}
        names = (self.classes[label] for label in self.labels[strangers])
        causes = [f"the model never saw the class {name}{hints.get(loose_name(name), '')}" for name in names]
        return replace(self._without(strangers, causes), classes=tuple(classes), labels=places[self.labels])

    def for_training(self, progress: Progress = SILENT, keep_all: bool = False) -> Dataset:
        """Without what cannot be learned, and with a note of everything that the user should know.

        Training pictures that have the same pixels and different labels are left out, unless `keep_all`.
        """
        _note_problems(progress, self.unreadable)
        present = list(compress(self.classes, self.train.counts()))
        if self.task == "single-label" and len(present) < 2:
            raise UserError(
                f"Training needs at least two classes, and {self.name} has only {present[0]}. "
                "Give a folder that holds one folder for each class."
            )
        if self.task != "single-label":
            constant = list(compress(self.classes, (self.train.labels == self.train.labels[0]).all(axis=0)))
            if len(constant) == len(self.classes) or (constant and self.task == "regression"):
                raise UserError(f"All training pictures have the same {some(constant) or 'labels'}.")
        dataset = self if len(present) == len(self.classes) else self.with_classes(present, progress)
        if not keep_all:
            rows = _contradictions(dataset.train)
            dataset = dataset._without(rows, ["the same picture has another label too"] * len(rows))
        _note_problems(progress, dataset.left_out)
        found = dataset.findings(faults_only=True)
        for note in found.notes:
            progress.note(note)
        for groups, where in ((found.leaks, "in more than one split"), (found.conflicts, "under two labels")):
            if groups:
                progress.note(f"Found {counted(len(groups), 'picture')} {where}; `resnet check` lists them.")
        return dataset

    def _with_columns(self, classes: tuple[str, ...], places: np.ndarray, progress: Progress) -> Dataset:
        """With the labels' columns at these `places` among `classes`. No picture has the others."""
        labels = np.zeros((len(self.labels), len(classes)), self.labels.dtype)
        for column in np.flatnonzero(places >= 0):
            labels[:, places[column]] += self.labels[:, column]
        if unknown := list(compress(self.classes, places < 0)):
            progress.note(f"Passed over {some(unknown)}, which the model has no output for.")
        if absent := [classes[place] for place in np.setdiff1d(np.arange(len(classes)), places)]:
            progress.note(f"No picture of {self.name} is labelled {some(absent)}.")
        return replace(self, classes=classes, labels=labels)

    def _is_in_folders(self) -> bool:
        row = int(self.rows[0])
        folders = PurePath(class_name(self.store.images.names[row])).parts[:-1]
        return self.classes[self.labels[row]] in folders

    def _without(self, rows: np.ndarray, causes: list[str]) -> Dataset:
        names, split_ids = self.store.images.names, self.split_ids.copy()
        problems = [
            Problem(names[row], cause, SPLITS[split_ids[row]])
            for row, cause in zip(rows, causes, strict=True)
        ]
        split_ids[rows] = LEFT_OUT
        return replace(self, split_ids=split_ids, left_out=(*self.left_out, *problems))


def _target_ids(labels: np.ndarray) -> np.ndarray:
    """An int64 for each picture, which it shares with those that have the very same target."""
    return labels if labels.ndim == 1 else np.unique(labels, axis=0, return_inverse=True)[1].ravel()


def _contradictions(train: Split) -> np.ndarray:
    """Rows whose very pixels have another label too. A stratum that has nothing else keeps them."""
    _, first, same = np.unique(train.fingerprints, return_index=True, return_inverse=True)
    targets = _target_ids(train.labels)
    disputed = np.isin(same, same[targets != targets[first][same]])
    return train.rows[disputed & np.isin(train.strata, train.strata[~disputed])]


def _note_thin_classes(progress: Progress, held: Split, whole: Split) -> None:
    """No class is topped up to its whole share, or its photos would change splits as others arrive."""
    counts = zip(whole.dataset.classes, held.counts(), whole.counts(), strict=True)
    share = len(held) / len(whole)
    if thin := [f"{name} ({out} of {count})" for name, out, count in counts if 2 * out + 1 < share * count]:
        progress.note(f"Few pictures of {some(thin)} fell to validation, so their scores are rough.")


def _note_problems(progress: Progress, problems: Sequence[Problem]) -> None:
    for problem in problems[:NAMED_IN_NOTES]:
        progress.note(f"Left out {problem.path}: {problem.cause}.")
    if len(problems) > NAMED_IN_NOTES:
        progress.note(f"Left out {len(problems) - NAMED_IN_NOTES:,} more; `resnet check` has the details.")
