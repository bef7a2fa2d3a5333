"""Pictures that come as arrays, from Python or a file, and scikit-learn's digits."""

import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from resnetkit.data.images.bands import as_stack, require_pixels
from resnetkit.data.images.collections import ArrayImages
from resnetkit.data.sources.cells import NO_LABEL, Label
from resnetkit.data.sources.listing import (
    SPLITS,
    TEST,
    TRAIN,
    Listing,
)
from resnetkit.support.errors import UserError

Parts = Mapping[int | None, tuple[np.ndarray, Any]]  # pictures and labels by split; None for data without any


def from_arrays(name: str, parts: Parts, classes: Sequence[str] = ()) -> Listing:
    stacks = [as_stack(images) for images, _ in parts.values()]
    labels = [plain_labels(name, labels, len(images)) for images, labels in parts.values()]
    if len({stack.shape[1:] for stack in stacks}) > 1:
        raise UserError(f"The splits of {name} have pictures of different sizes.")
    for stack in stacks:
        require_pixels(stack)
    split_ids = [split_id for split_id, stack in zip(parts, stacks, strict=True) for _ in range(len(stack))]
    names = [
        name for split_id, stack in zip(parts, stacks, strict=True) for name in places(split_id, len(stack))
    ]
    return with_labels(Listing(name, ArrayImages(stacks, names), [], split_ids, classes=classes), labels)


def places(split_id: int | None, count: int) -> list[str]:
    """Names for pictures that have no files."""
    return [f"{'image' if split_id is None else SPLITS[split_id]}[{index}]" for index in range(count)]


def plain_labels(name: str, labels: Any, count: int) -> np.ndarray:
    """An array (N,) of numbers, texts or tuples of texts, or a matrix (N, K) of numbers."""
    labels = to_numpy(labels) if hasattr(labels, "__array__") else [_plain(label) for label in labels]
    if isinstance(labels, list):
        is_flat = not any(isinstance(label, tuple) or label is None for label in labels)
        labels = np.array(labels) if is_flat else np.fromiter(labels, object)
    if labels.shape[:1] != (count,) or labels.ndim > 2 or 0 in labels.shape[1:]:
        raise UserError(f"{name} has {count:,} pictures, but labels of shape {labels.shape}.")
    if labels.dtype.kind not in "iufbUSO":
        raise UserError(f"The labels of {name} must be names or real numbers, not {labels.dtype}.")
    labels = np.strings.decode(labels, "utf-8") if labels.dtype.kind == "S" else labels
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.dtype.kind == "O" or (labels.dtype.kind == "U" and labels.ndim == 2):
        return np.fromiter((_as_label(_plain(label)) for label in labels), object)
    return labels.astype(np.uint8) if labels.dtype == bool else labels


def to_numpy(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def _plain(label: Any) -> Any:
    """A number, a text or None, or a tuple or set of those."""
    label = to_numpy(label).tolist() if hasattr(label, "__array__") else label
    return tuple(map(_plain, label)) if isinstance(label, list | tuple | set | frozenset) else label


def _as_label(label: Any) -> Label:
    if isinstance(label, tuple):
        return str(_as_label(label[0])) if len(label) == 1 else tuple(str(_as_label(item)) for item in label)
    return NO_LABEL if label is None or label != label else str(label)


def with_labels(listing: Listing, parts: Sequence[np.ndarray]) -> Listing:
    """`listing` with the `plain_labels` of its splits. Numbers are places in its classes, if it has any."""
    if len({part.shape[1:] for part in parts}) > 1:
        parts = [np.fromiter((_as_label(_plain(label)) for label in part), object) for part in parts]
    labels, classes = np.concatenate(parts), listing.classes
    if labels.ndim == 2:
        return replace(listing, labels=labels, numbered=not classes)
    if labels.dtype.kind not in "iuf":
        return replace(listing, labels=labels.tolist())
    values, places = np.unique(labels, return_inverse=True)
    texts = values.astype(str).tolist()
    if len(classes) > 1:  # One name is that of a number to estimate.
        if (values % 1).any() or values[0] < -1 or values[-1] >= len(classes):
            raise UserError(
                f"{listing.name} names {len(classes)} classes, but has labels {values[0]} to {values[-1]}."
            )
        texts = [NO_LABEL if value == -1 else classes[int(value)] for value in values]
        return replace(listing, labels=[texts[place] for place in places.tolist()], are_names=True)
    labels_as_text = [texts[place] for place in places.tolist()]
    return replace(listing, labels=labels_as_text, classes=(), headings=classes, numbered=True)


def too_large(name: str, size: int) -> UserError:
    return UserError(
        f"{name} unpacks to {size / 1e9:,.1f} GB, and arrays may take at most half of the memory.\n"
        "Save the pictures as files or as Parquet, which are read a few at a time."
    )


def digits() -> Listing:
    """Every fifth picture is for testing. Reading the file saves a second's import of scikit-learn."""
    package = importlib.util.find_spec("sklearn")
    assert package and package.origin
    table = np.loadtxt(Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz", delimiter=",")
    images, labels = (table[:, :64] * 255 / 16).round().astype(np.uint8).reshape(-1, 8, 8), table[:, 64]
    test = np.arange(len(table)) % 5 == 0
    parts: Parts = {TRAIN: (images[~test], labels[~test]), TEST: (images[test], labels[test])}
    return from_arrays("digits", parts, list("0123456789"))
