"""Pictures that come as arrays: from Python, from an `.npz` file, and scikit-learn's digits."""

import importlib.util
import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from resnetkit.data.decoding import decode
from resnetkit.data.images import ArrayImages
from resnetkit.data.sources.listing import (
    SPLITS,
    TEST,
    TRAIN,
    Listing,
    make_listing,
    side_of,
    unlabelled_note,
)
from resnetkit.data.tones import stacked_pixels
from resnetkit.support.errors import UserError

Parts = Mapping[int | None, tuple[np.ndarray, Any]]  # pictures and labels by split; None for data without any
IMAGE_WORDS = {"x", "image", "images", "img", "imgs", "data"}
LABEL_WORDS = {"y", "label", "labels", "target", "targets"}
CLASS_KEYS = ("classes", "class_names", "label_names", "target_names")


def from_arrays(name: str, parts: Parts, classes: Sequence[str] | None = None) -> Listing:
    stacks = [stacked_pixels(images) for images, _ in parts.values()]
    labels = [plain_labels(name, labels, len(images)) for images, labels in parts.values()]
    if len({stack.shape[1:] for stack in stacks}) > 1:
        raise UserError(f"The splits of {name} have pictures of different sizes.")
    sides = np.repeat([side or TRAIN for side in parts], [len(stack) for stack in stacks])
    names = [name for side, stack in zip(parts, stacks, strict=True) for name in places(side, len(stack))]
    pixels, known = _rgb(stacks), np.concatenate(labels)
    labelled = is_labelled(known)
    notes = unlabelled_note([names[index] for index in np.flatnonzero(~labelled)])
    if notes:
        pixels, known, sides = pixels[labelled], known[labelled], sides[labelled]
        names = [names[index] for index in np.flatnonzero(labelled)]
    return make_listing(
        name,
        ArrayImages(pixels, names),
        known if known.dtype.kind == "i" else known.tolist(),
        None if None in parts else sides,
        classes,
        notes=notes,
    )


def places(side: int | None, count: int) -> list[str]:
    """Names for pictures that have no files."""
    return [f"{'image' if side is None else SPLITS[side]}[{index}]" for index in range(count)]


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


def _rgb(stacks: list[np.ndarray]) -> np.ndarray:
    """One contiguous RGB array. Copying a channel at a time is several times quicker for planar data."""
    pixels = np.empty((sum(map(len, stacks)), *stacks[0].shape[1:3], 3), np.uint8)
    for stack, part in zip(stacks, np.split(pixels, np.cumsum([len(s) for s in stacks])), strict=False):
        if stack.shape[3] == 4:
            for index, picture in enumerate(stack):
                part[index] = np.asarray(decode(picture))
        elif stack.shape[3] == 3 and stack.flags.c_contiguous:
            part[:] = stack
        else:
            for channel in range(3):
                part[..., channel] = stack[..., channel % stack.shape[3]]
    return pixels


def from_npz(path: Path) -> Listing:
    """Arrays named as Keras does (`x_train`, `y_test`), as MedMNIST does (`val_images`), or `x` and `y`."""
    try:
        with np.load(path, allow_pickle=False) as file:
            images, labels = _keys(file, IMAGE_WORDS), _keys(file, LABEL_WORDS)
            parts = {side: (file[key], file[labels[side]]) for side, key in images.items() if side in labels}
            classes = next((file[key].astype(str).tolist() for key in CLASS_KEYS if key in file), None)
            found = ", ".join(file)
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"{path} is cut off or damaged, or holds something other than plain arrays."
        ) from error
    if not parts:
        raise UserError(
            f"{path} needs the arrays x and y, or x_train, y_train, x_test, y_test. It has: {found}."
        )
    if len(parts) > 1 and None in parts:
        parts.setdefault(TRAIN, parts.pop(None))
    return from_arrays(str(path), dict(sorted(parts.items())), classes)


def _keys(file: Mapping[str, Any], words: set[str]) -> dict[Any, str]:
    named = (key for key in file if key not in CLASS_KEYS and words & set(re.findall("[a-z]+", key.lower())))
    return {side_of(key): key for key in named}


def digits() -> Listing:
    """Every fifth picture is for testing. Reading the file saves a second's import of scikit-learn."""
    package = importlib.util.find_spec("sklearn")
    assert package and package.origin
    table = np.loadtxt(Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz", delimiter=",")
    images, labels = table[:, :64].reshape(-1, 8, 8) / 16, table[:, 64]
    test = np.arange(len(table)) % 5 == 0
    parts: Parts = {TRAIN: (images[~test], labels[~test]), TEST: (images[test], labels[test])}
    return from_arrays("digits", parts, list("0123456789"))
