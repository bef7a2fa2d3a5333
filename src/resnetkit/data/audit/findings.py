"""What a check of a data set finds, as plain data."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from resnetkit.support.text import some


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
    `duplicates` if it has neither fault. For multi-label `classes` are the labels, and for regression the
    names of the numbers.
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
    task: str = "single-label"
    task_reason: str = ""
    pictures: dict[str, int] = field(default_factory=dict)  # In each split.
    numbers: dict[str, dict[str, float]] = field(
        default_factory=dict
    )  # For regression: how each one spreads.
    unlabelled: list[Problem] = field(default_factory=list)


def conflicts(group: list[Copy]) -> bool:
    return len({copy.label for copy in group}) > 1


def leaks(group: list[Copy]) -> bool:
    return len({copy.split for copy in group}) > 1


def copy_groups(
    numbers: np.ndarray, fingerprints: np.ndarray, copy: Callable[[int, bool], Copy]
) -> list[list[Copy]]:
    """The pictures that share a number. `copy` describes one, given its place and whether it is exact."""
    _, same, repeats = np.unique(fingerprints, return_inverse=True, return_counts=True)
    groups: dict[int, list[Copy]] = {}
    for place in np.flatnonzero(np.bincount(numbers)[numbers] > 1).tolist():
        groups.setdefault(numbers[place], []).append(copy(place, bool(repeats[same[place]] > 1)))
    return list(groups.values())


def spread(values: np.ndarray) -> dict[str, float]:
    return {
        "smallest": float(values.min()),
        "median": float(np.median(values)),
        "largest": float(values.max()),
    }


def size_range(sizes: np.ndarray) -> dict[str, tuple[int, int]]:
    if not len(sizes):
        return {}
    ordered = sizes[np.argsort(sizes.prod(axis=1), kind="stable")]
    places = {"smallest": 0, "median": len(sizes) // 2, "largest": -1}
    return {name: tuple(ordered[place].tolist()) for name, place in places.items()}


def missing_classes(splits: dict[str, dict[str, int]]) -> list[str]:
    absent = {
        split: [name for name, count in counts.items() if not count] for split, counts in splits.items()
    }
    return [
        f"The {split} split has no pictures of {some(names)}." for split, names in absent.items() if names
    ]
