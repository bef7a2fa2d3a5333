"""From whatever the user names to a `Dataset`."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from resnetkit.data.audit.findings import Problem
from resnetkit.data.dataset import LEFT_OUT, Dataset
from resnetkit.data.images.measuring import format_notes, pixel_format, typical_size
from resnetkit.data.images.preprocessing import Preprocessing, is_small, suggest
from resnetkit.data.loading.store import ImageStore
from resnetkit.data.sampling import strata_of, subsample
from resnetkit.data.sources import list_source
from resnetkit.data.sources.cells import NO_LABEL
from resnetkit.data.sources.listing import SPLITS, TRAIN, Listing, look_alike_notes
from resnetkit.data.sources.options import NO_OPTIONS, NOUNS, DataOptions
from resnetkit.data.sources.targets import Targets, read_targets
from resnetkit.support.errors import UserError
from resnetkit.support.progress import SILENT, Progress
from resnetkit.support.text import counted, some

SAMPLE = 128  # The training pictures that the size and the range are taken from.


def open_dataset(
    source: Any,
    preprocessing: Preprocessing | None = None,
    progress: Progress = SILENT,
    *,
    size: tuple[int, int] | None = None,
    on_listed: Callable[[tuple[int, int], str, str], None] = lambda size, task, reason: None,
    look_only: bool = False,
    options: DataOptions = NO_OPTIONS,
    outputs: Sequence[str] = (),
) -> Dataset:
    """Read a name, a path, `(images, labels)`, a PyTorch data set, or a dict of splits of the last two.

    Every picture is decoded now, so a bad file cannot end a run later. The same pass caches the pictures for
    `preprocessing`, by default the one that suits the data, at `size` if that is given. With `look_only`,
    the cache is not written. Before that long work, `on_listed` is told the typical size, the task and why.
    `outputs` are the names of a model's outputs, which help to find its labels in a table.
    """
    if isinstance(source, Dataset):
        options.refuse("data that is open already")
        if options.task not in (None, "", source.task):
            raise UserError(f"{source.name} was opened for the task {source.task}, not {options.task}.")
        on_listed(source.size, source.task, source.task_reason)
        return source
    listing = _listing(source, progress, options, outputs)
    targets = read_targets(listing, options.task, outputs)
    unlabelled = tuple(_unlabelled(listing, row) for row in np.flatnonzero(~targets.known).tolist())
    images = listing.images.subset(np.flatnonzero(targets.known)) if unlabelled else listing.images
    stated = list(compress(listing.split_ids, targets.known)) or [None] * len(images)
    split_ids, strata = np.array([one or TRAIN for one in stated], np.int8), strata_of(targets.labels)
    if listing.understood:
        progress.note(_summary(listing, targets, set(stated)))

    rows = np.flatnonzero(split_ids == split_ids.min())
    typical = typical_size(images, rows[subsample(np.zeros_like(rows), SAMPLE)].tolist())
    on_listed(typical, targets.task, targets.reason)
    is_ours = preprocessing is None
    if preprocessing is None:
        with progress.task("Measuring pictures"):
            preprocessing = suggest(typical).with_format(pixel_format(images, _balanced(rows, strata)))
    preprocessing = replace(preprocessing, size=size or preprocessing.size)
    store = ImageStore(images, strata, is_small(typical), preprocessing, not look_only, progress)
    if is_ours and preprocessing.channels == 1 and store.has_colour:  # The sample had only the grey ones.
        in_colour = suggest(typical).with_format(store.format._replace(channels=3))
        preprocessing = replace(in_colour, size=preprocessing.size)
    unreadable = tuple(
        Problem(images.names[row], cause, SPLITS[split_ids[row]])
        for row, cause in sorted(store.causes.items())
    )
    split_ids[list(store.causes)] = LEFT_OUT
    return Dataset(
        name=listing.name,
        task=targets.task,
        task_reason=targets.reason,
        classes=targets.classes,
        store=store,
        labels=targets.labels,
        split_ids=split_ids,
        groups=list(compress(listing.groups, targets.known)),
        numbered=listing.numbered,
        size=typical,
        preprocessing=preprocessing,
        unreadable=unreadable,
        unlabelled=unlabelled,
        notes=(*_target_notes(targets, unlabelled), *listing.notes, *format_notes(store.format) * is_ours),
    )


def _listing(source: Any, progress: Progress, options: DataOptions, outputs: Sequence[str]) -> Listing:
    """A table that has a column for each of a model's labels or numbers is read by those."""
    is_local = isinstance(source, str | os.PathLike) and Path(source).exists()
    are_headings = outputs and not any(map(str.isdecimal, outputs))  # A number would mean a column's place.
    if (
        is_local
        and are_headings
        and options.task in ("multi-label", "regression")
        and not options.label_column
    ):
        with suppress(UserError):
            return list_source(source, progress, replace(options, label_column=tuple(outputs)))
    return list_source(source, progress, options)


def _balanced(rows: np.ndarray, strata: np.ndarray) -> list[int]:
    """Some of `rows`, repeated to weigh the strata alike, since a rare one may be the brightest."""
    sample = rows[subsample(strata[rows], SAMPLE)]
    counts = np.bincount(strata[sample])
    return sample.repeat(counts.max() // counts[strata[sample]]).tolist()


def _unlabelled(listing: Listing, row: int) -> Problem:
    label, line = listing.labels[row], f" (line {listing.lines[row]})" if listing.lines else ""
    text = label if isinstance(label, str) else ", ".join(map(str, label))
    cause = "it has no label" if text in ("", NO_LABEL) else f"its label is {text!r}"
    split_id = listing.split_ids[row] if listing.split_ids else None
    return Problem(listing.images.names[row] + line, cause, SPLITS[split_id or TRAIN])


def _target_notes(targets: Targets, unlabelled: Sequence[Problem]) -> list[str]:
    notes = look_alike_notes(targets.classes)
    if unlabelled:
        lack = "without a number" if targets.task == "regression" else "without a label"
        names = some([problem.path for problem in unlabelled])
        notes.append(f"Left out {counted(len(unlabelled), 'picture')} {lack}: {names}.")
    if targets.task == "multi-label" and (count := int((~targets.labels.any(axis=1)).sum())):
        notes.append(f"Kept {counted(count, 'picture')} with none of the labels.")
    return notes


def _summary(listing: Listing, targets: Targets, stated: set[int | None]) -> str:
    classes = f"{counted(len(targets.classes), *NOUNS[targets.task])} ({some(list(targets.classes), 3)})"
    splits = (
        "none" if stated == {None} else ", ".join(SPLITS[n] for n in sorted({n or TRAIN for n in stated}))
    )
    return f"Read {listing.name} as {classes}, from {listing.understood}. Splits: {splits}."
