"""Pictures that come as arrays, from Python or a file, and scikit-learn's digits."""

import importlib.util
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from resnetkit.data.images.bands import Bands, as_stack, require_pixels, strips
from resnetkit.data.images.collections import ArrayImages, Images
from resnetkit.data.images.decoding import decode
from resnetkit.data.images.ranges import Range, usual_ranges
from resnetkit.data.sources.listing import (
    SPLITS,
    TEST,
    TRAIN,
    Listing,
    make_listing,
    unlabelled_note,
)
from resnetkit.support.errors import UserError

Parts = Mapping[int | None, tuple[np.ndarray, Any]]  # pictures and labels by split; None for data without any


class Stacks(Images):
    """Arrays of pictures of one size, NHWC of any number type. `in_range` makes them 8-bit RGB."""

    def __init__(self, stacks: list[np.ndarray], names: Sequence[str]) -> None:
        self.stacks, self.names = stacks, names
        self.starts = np.cumsum([0, *map(len, stacks)])

    def __getitem__(self, index: int) -> np.ndarray:
        part = int(np.searchsorted(self.starts, index, side="right")) - 1
        return self.stacks[part][index - self.starts[part]]

    def stamps(self) -> np.ndarray:
        return self.in_range(None).stamps()

    def in_range(self, value_range: Range | None) -> ArrayImages:
        shape = (len(self), *self.stacks[0].shape[1:3], 3)
        try:
            pixels = np.empty(shape, np.uint8)
        except MemoryError as error:
            raise too_large("The data", math.prod(shape)) from error
        for stack, part in zip(self.stacks, np.split(pixels, self.starts[1:-1]), strict=True):
            _fill(part, stack, value_range)
        return ArrayImages(pixels, self.names, value_range)


def from_arrays(name: str, parts: Parts, classes: Sequence[str] | None = None) -> Listing:
    stacks = [as_stack(images) for images, _ in parts.values()]
    labels = [plain_labels(name, labels, len(images)) for images, labels in parts.values()]
    if len({stack.shape[1:] for stack in stacks}) > 1:
        raise UserError(f"The splits of {name} have pictures of different sizes.")
    for stack in stacks:
        require_pixels(stack)
    split_ids = np.repeat([split_id or TRAIN for split_id in parts], [len(stack) for stack in stacks])
    names = [
        name for split_id, stack in zip(parts, stacks, strict=True) for name in places(split_id, len(stack))
    ]
    known = np.concatenate(labels)
    labelled = is_labelled(known)
    notes = unlabelled_note([names[index] for index in np.flatnonzero(~labelled)])
    if notes:
        masks = np.split(labelled, np.cumsum([len(stack) for stack in stacks[:-1]], dtype=int))
        stacks = [stack[mask] for stack, mask in zip(stacks, masks, strict=True)]
        known, split_ids = known[labelled], split_ids[labelled]
        names = [names[index] for index in np.flatnonzero(labelled)]
    images = Stacks(stacks, names)
    return make_listing(
        name,
        images.in_range(None) if all(stack.dtype == np.uint8 for stack in stacks) else images,
        known if known.dtype.kind == "i" else known.tolist(),
        None if None in parts else split_ids,
        classes,
        notes=notes,
    )


def places(split_id: int | None, count: int) -> list[str]:
    """Names for pictures that have no files."""
    return [f"{'image' if split_id is None else SPLITS[split_id]}[{index}]" for index in range(count)]


def plain_labels(name: str, labels: Any, count: int) -> np.ndarray:
    """One int64 or one text for each picture, from a list, a column or one-hot rows."""
    values = np.asarray(labels)
    if values.shape[:1] != (count,):
        raise UserError(f"{name} has {count:,} pictures, but labels of shape {values.shape}.")
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.dtype.kind in "USO" and values.ndim == 1:
        return np.strings.decode(values, "utf-8") if values.dtype.kind == "S" else values.astype(str)
    if values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all():
        return values.argmax(axis=1)
    if values.ndim != 1 or values.dtype.kind not in "iufb" or (values % 1 != 0).any():
        raise UserError(f"The labels of {name} must be one whole number or one name for each picture.")
    return values.astype(np.int64)


def is_labelled(labels: np.ndarray) -> np.ndarray:
    """-1 and empty text mark a picture without a label."""
    return labels != (-1 if labels.dtype.kind == "i" else "")


def _fill(pixels: np.ndarray, stack: np.ndarray, value_range: Range | None) -> None:
    """Give `pixels` what `decode` makes of each picture of `stack`."""
    count, height, width, channels = stack.shape
    black, white = narrowest = usual_ranges(stack.dtype)[0]
    if stack.dtype == np.uint8 and channels == 3 and stack.flags.c_contiguous:
        pixels[:] = stack
    elif stack.dtype == np.uint8 and channels < 4:
        for channel in range(3):  # for planar data this is several times quicker than all at once
            pixels[..., channel] = stack[..., channel % channels]
    elif channels < 4 and (value_range or black <= stack.min(initial=0) <= stack.max(initial=0) <= white):
        for some in strips(count, height * width):  # they share a range, so many can be one tall picture
            tall = Bands(stack[some].reshape(-1, width, channels)).eight_bits(value_range or narrowest)
            pixels[some] = tall.reshape(-1, height, width, channels)
    else:
        for picture, values in zip(pixels, stack, strict=True):
            picture[:] = decode(values, value_range=value_range)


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
    images, labels = table[:, :64].reshape(-1, 8, 8) / 16, table[:, 64]
    test = np.arange(len(table)) % 5 == 0
    parts: Parts = {TRAIN: (images[~test], labels[~test]), TEST: (images[test], labels[test])}
    return from_arrays("digits", parts, list("0123456789"))
