"""How good a classifier is on labelled pictures, as plain data."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from resnetkit.data import Split
from resnetkit.inference.classifier import COPIES, Classifier
from resnetkit.inference.confidence import DEFAULT_THRESHOLDS, Judge, Thresholds, Verdict
from resnetkit.inference.scoring import Scores
from resnetkit.support.errors import UserError
from resnetkit.support.progress import SILENT, Progress

BINS = 15


def wilson_interval(accuracy: float, total: int) -> tuple[float, float]:
    """The 95% interval of an accuracy, which holds for few pictures and near 100% too."""
    z, n, p = 1.959964, total, accuracy
    centre, half = p + z * z / (2 * n), z * math.sqrt(p * (1 - p) / n + (z / (2 * n)) ** 2)
    return max((centre - half) / (1 + z * z / n), 0.0), min((centre + half) / (1 + z * z / n), 1.0)


@dataclass(frozen=True)
class ClassScore:
    name: str
    precision: float | None  # None if the class was never predicted
    recall: float | None  # None if it has no pictures
    support: int


@dataclass(frozen=True)
class Bin:
    """The pictures whose confidence falls in one range: their mean confidence and accuracy."""

    confidence: float
    accuracy: float
    count: int


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The arrays have an entry for each picture that was scored, and every score follows from them."""

    split: str
    classes: tuple[str, ...]
    calibrated: bool
    training_copies: int  # pictures left out because the model was trained on them, or on their originals
    indices: np.ndarray  # places in the split
    labels: np.ndarray
    predicted: np.ndarray
    one_view_predicted: np.ndarray
    confidence: np.ndarray  # the probability of the predicted class
    label_probability: np.ndarray
    unsure: np.ndarray

    @property
    def right(self) -> np.ndarray:
        return self.predicted == self.labels

    @property
    def total(self) -> int:
        return len(self.labels)

    @property
    def correct(self) -> int:
        return int(self.right.sum())

    @property
    def accuracy(self) -> float:
        return self.correct / self.total

    @property
    def one_view_accuracy(self) -> float:
        return float((self.one_view_predicted == self.labels).mean())

    @property
    def interval(self) -> tuple[float, float]:
        return wilson_interval(self.accuracy, self.total)

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have pictures."""
        return float(np.mean([score.recall for score in self.per_class if score.recall is not None]))

    @property
    def loss(self) -> float:
        """The mean cross-entropy."""
        return float(-np.log(self.label_probability.clip(min=np.finfo(np.float32).tiny)).mean())

    @property
    def calibration_error(self) -> float:
        """The expected calibration error: how far confidence is from accuracy, on average over the bins."""
        return sum(abs(b.confidence - b.accuracy) * b.count for b in self.reliability()) / self.total

    @property
    def per_class(self) -> list[ClassScore]:
        tallies = (self.labels[self.right], self.predicted, self.labels)
        hits, said, support = (np.bincount(t, minlength=len(self.classes)).tolist() for t in tallies)
        return [
            ClassScore(name, hit / guesses if guesses else None, hit / count if count else None, count)
            for name, hit, guesses, count in zip(self.classes, hits, said, support, strict=True)
        ]

    def confusion(self) -> np.ndarray:
        """Counts, with a row for each true class and a column for each predicted one."""
        size = len(self.classes)
        return np.bincount(self.labels * size + self.predicted, minlength=size * size).reshape(size, size)

    def reliability(self, bins: int = BINS) -> list[Bin]:
        """Those of `bins` equal ranges of confidence that hold any pictures."""
        places = (np.nan_to_num(self.confidence) * bins).astype(int).clip(max=bins - 1)
        members = (places == place for place in np.unique(places))
        return [
            Bin(float(self.confidence[m].mean()), float(self.right[m].mean()), int(m.sum())) for m in members
        ]


def evaluate(
    classifier: Classifier,
    split: Split,
    progress: Progress = SILENT,
    *,
    keep_copies: bool = False,
    also_seen: np.ndarray | None = None,
    thresholds: Thresholds = DEFAULT_THRESHOLDS,
) -> Evaluation:
    """Score `split`, whose labels count the classifier's classes.

    Copies of the pictures that the classifier was trained on are left out, unless `keep_copies`.
    So are those at the places `also_seen`.
    """
    indices = np.arange(len(split)) if keep_copies else unseen(classifier, split)
    indices = indices if also_seen is None else np.setdiff1d(indices, also_seen)
    if not len(indices):
        raise UserError(
            f"The model was trained on all {len(split):,} of these pictures, or on copies of them, "
            "so their score says little.\n"
            "Give pictures that it has not seen, or ask for this score with --split train."
        )
    judge = Judge(classifier.calibration, thresholds)
    batches = score_split(classifier, split.subset(indices), "Scoring", progress)
    judged = ((s.one_view_logits, judge(s.logits, s.descriptors)) for s in batches)
    return evaluation_of(classifier, split, indices, judged)


def unseen(classifier: Classifier, split: Split) -> np.ndarray:
    """The places in `split` of the pictures that are neither training pictures nor copies of them."""
    seen = _seen(classifier)
    if unsettled(classifier, split).any():
        return np.flatnonzero(~split.copies_of(seen))
    return np.flatnonzero(~np.isin(split.fingerprints, seen))


def _seen(classifier: Classifier) -> np.ndarray:
    """Of the training pictures, and of the copies of them that are known."""
    none = np.empty(0, np.uint64)
    return np.concatenate([classifier.fingerprints.get(name, none) for name in ("train", COPIES)])


def unsettled(classifier: Classifier, split: Split) -> np.ndarray:
    """A mask of the pictures of which the model does not record whether they are copies."""
    if COPIES not in classifier.fingerprints:
        return ~np.isin(split.fingerprints, _seen(classifier))
    return ~np.isin(split.fingerprints, np.concatenate(list(classifier.fingerprints.values())))


def score_split(
    classifier: Classifier, split: Split, description: str, progress: Progress
) -> Iterator[Scores]:
    """The scores of the pictures, a batch at a time."""
    scorer = classifier.scorer
    pictures = split.pictures(classifier.preprocessing, progress)
    score = scorer.expect(len(split), progress)
    with progress.task(description, len(split), "images") as advance:
        for start in range(0, len(split), scorer.lean_batch_size):
            scores = score(pictures[start : start + scorer.lean_batch_size])
            advance(len(scores.logits))
            yield scores


def evaluation_of(
    classifier: Classifier, split: Split, indices: np.ndarray, judged: Iterable[tuple[torch.Tensor, Verdict]]
) -> Evaluation:
    """Keep a few numbers for each picture from batches of (one-view logits, verdict)."""
    labels = np.asarray(split.labels)[indices]
    rows, done = [], 0
    for one_view, verdict in judged:
        truth = torch.tensor(labels[done : done + len(one_view), None])
        confidence, predicted = verdict.probabilities.max(1)
        of_label = verdict.probabilities.gather(1, truth)[:, 0]
        rows.append((predicted, one_view.argmax(1), confidence, of_label, verdict.unsure))
        done += len(one_view)
    columns: list[Any] = [torch.cat(column).numpy() for column in zip(*rows, strict=True)]
    calibrated, copies = classifier.calibration is not None, len(split) - len(indices)
    return Evaluation(split.name, tuple(classifier.classes), calibrated, copies, indices, labels, *columns)
