"""What a check of a data set finds, as plain data."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from resnetkit.data.sources.listing import SPLITS
from resnetkit.support.text import some

if TYPE_CHECKING:
    from resnetkit.data.dataset import Dataset


@dataclass(frozen=True)
class Problem:
    """A picture that is left out, and why."""

    path: str
    cause: str
    split: str


@dataclass(frozen=True)
class Copy:
    """One of several pictures that look the same. `Dataset.image(index)` shows it."""

    path: str
    label: str
    split: str
    index: int
    exact: bool  # another of its group has the very same pixels


@dataclass(frozen=True)
class Findings:
    """Counts are of readable pictures, and sizes are (height, width).

    A group of copies is among `conflicts` if its labels differ, among `leaks` if it spans splits, and among
    `duplicates` if it has neither fault.
    """

    name: str
    classes: dict[str, int]
    splits: dict[str, dict[str, int]]
    sizes: dict[str, tuple[int, int]]
    unreadable: list[Problem]
    duplicates: list[list[Copy]]
    conflicts: list[list[Copy]]
    leaks: list[list[Copy]]
    notes: list[str]


def examine(dataset: Dataset, faults_only: bool = False) -> Findings:
    """With `faults_only`, no picture is decoded for the sake of `duplicates`, which may then lack some."""
    splits = {
        name: dict(zip(dataset.classes, split.counts().tolist(), strict=True))
        for name, split in dataset.splits.items()
    }
    groups = _copies(dataset, faults_only)
    return Findings(
        name=dataset.name,
        classes={name: sum(counts[name] for counts in splits.values()) for name in dataset.classes},
        splits=splits,
        sizes=_sizes(dataset.store.sizes[dataset.rows]),
        unreadable=list(dataset.unreadable),
        duplicates=[group for group in groups if not _conflicts(group) and not _leaks(group)],
        conflicts=list(filter(_conflicts, groups)),
        leaks=list(filter(_leaks, groups)),
        notes=[*dataset.notes, *_missing_classes(splits)],
    )


def _conflicts(group: list[Copy]) -> bool:
    return len({copy.label for copy in group}) > 1


def _leaks(group: list[Copy]) -> bool:
    return len({copy.split for copy in group}) > 1


def _copies(dataset: Dataset, faults_only: bool) -> list[list[Copy]]:
    rows = dataset.rows
    kinds = dataset.labels[rows] * len(SPLITS) + dataset.split_ids[rows] if faults_only else rows
    numbers = dataset.store.copies(rows, kinds)
    _, same, repeats = np.unique(dataset.store.fingerprints[rows], return_inverse=True, return_counts=True)
    groups: dict[int, list[Copy]] = {}
    for place in np.flatnonzero(np.bincount(numbers)[numbers] > 1):
        row = int(rows[place])
        label, split = dataset.classes[dataset.labels[row]], SPLITS[dataset.split_ids[row]]
        copy = Copy(dataset.store.images.names[row], label, split, row, bool(repeats[same[place]] > 1))
        groups.setdefault(numbers[place], []).append(copy)
    return list(groups.values())


def _sizes(sizes: np.ndarray) -> dict[str, tuple[int, int]]:
    if not len(sizes):
        return {}
    ordered = sizes[np.argsort(sizes.prod(axis=1), kind="stable")]
    places = {"smallest": 0, "median": len(sizes) // 2, "largest": -1}
    return {name: tuple(ordered[place].tolist()) for name, place in places.items()}


def _missing_classes(splits: dict[str, dict[str, int]]) -> list[str]:
    absent = {
        split: [name for name, count in counts.items() if not count] for split, counts in splits.items()
    }
    return [
        f"The {split} split has no pictures of {some(names)}." for split, names in absent.items() if names
    ]
