"""Named arrays, in an `.npz` file or in a folder of `.npy` files."""

import math
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path, PurePosixPath
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from resnetkit.data.sources.arrays import from_arrays, too_large
from resnetkit.data.sources.listing import SPLIT_WORDS, TRAIN, Listing, split_of, words
from resnetkit.data.sources.options import DataOptions
from resnetkit.support.errors import UserError
from resnetkit.support.text import some

IMAGE_WORDS = {"x", "image", "images", "img", "imgs", "data"}
LABEL_WORDS = {"y", "label", "labels", "target", "targets"}
CLASS_KEYS = ("classes", "class_names", "label_names", "target_names")


@dataclass(frozen=True)
class ArrayNames:
    """Which arrays of `source` are the pictures and labels of each split, and which one names the classes."""

    source: Path
    pairs: dict[int | None, tuple[str, str]]
    classes: str | None
    unused: list[str]

    @classmethod
    def among(cls, source: Path, names: list[str]) -> ArrayNames:
        stems = {name: PurePosixPath(name).name.removesuffix(".npy") for name in names}
        classes = next((name for key in CLASS_KEYS for name in names if stems[name] == key), None)

        def by_split(meaning: set[str]) -> dict[int | None, list[str]]:
            found: dict[int | None, list[str]] = {}
            for name in names:
                if stems[name] not in CLASS_KEYS and meaning & set(words(stems[name])):
                    found.setdefault(split_of(name), []).append(name)
            return found

        def plainest(rivals: list[str], meaning: set[str]) -> str:
            """`labels` before `noisy_labels`."""
            extra = {name: len(set(words(stems[name])) - meaning - SPLIT_WORDS.keys()) for name in rivals}
            first, *others = (name for name in rivals if extra[name] == min(extra.values()))
            if others:
                raise UserError(f"{source} has both {first} and {others[0]}. Keep only one of them there.")
            return first

        images, labels = by_split(IMAGE_WORDS), by_split(LABEL_WORDS)
        pairs = {
            split_id: (plainest(rivals, IMAGE_WORDS), plainest(labels[split_id], LABEL_WORDS))
            for split_id, rivals in images.items()
            if labels.get(split_id, rivals) != rivals
        }
        if not pairs:
            raise UserError(
                f"{source} needs the arrays x and y, or x_train, y_train, x_test, y_test. "
                f"It has: {some(names, 12)}."
            )
        if len(pairs) > 1 and None in pairs:
            pairs.setdefault(TRAIN, pairs.pop(None))
        used = {classes, *chain(*pairs.values())}
        return cls(source, dict(sorted(pairs.items())), classes, [name for name in names if name not in used])

    @property
    def all(self) -> list[str]:
        return [*chain(*self.pairs.values()), *filter(None, [self.classes])]

    def listing(self, arrays: Mapping[str, np.ndarray]) -> Listing:
        parts = {split_id: (arrays[x], arrays[y]) for split_id, (x, y) in self.pairs.items()}
        classes = arrays[self.classes].ravel().astype(str).tolist() if self.classes else ()
        listing = from_arrays(str(self.source), parts, classes)
        return replace(
            listing, notes=(*listing.notes, *[f"Did not use {some(self.unused)}."] * bool(self.unused))
        )


def read(path: Path, options: DataOptions) -> Listing | None:
    """An `.npz` file, or an `.npy` file with those beside it."""
    if not path.is_file():
        return None
    options.refuse(path)
    is_packed = path.suffix.lower() == ".npz"
    return _from_npz(path) if is_packed else from_npy(path.parent, sorted(path.parent.rglob("[!.]*.npy")))


def from_npy(folder: Path, paths: list[Path]) -> Listing:
    used = ArrayNames.among(folder, [path.relative_to(folder).as_posix() for path in paths])
    listing = used.listing({name: _load(folder / name) for name in used.all})
    return replace(listing, understood=some(used.all, 6))


def _load(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, "r")
    except (ValueError, OSError) as error:
        # Windows calls a map past the file's end "not enough memory", its error 8.
        if isinstance(error, OSError) and getattr(error, "winerror", None) != 8:
            raise
        raise UserError(
            f"{path} is cut off or damaged, or holds something other than a plain array."
        ) from error


def _from_npz(path: Path) -> Listing:
    """Arrays named as Keras does (`x_train`, `y_test`), as MedMNIST does (`val_images`), or `x` and `y`."""
    try:
        with zipfile.ZipFile(path) as file:
            members = {member.filename.removesuffix(".npy"): member for member in file.infolist()}
            used = ArrayNames.among(path, list(members))
            _require_room(path, sum(members[key].file_size for key in used.all))
            arrays = {}
            for key in used.all:
                with file.open(members[key]) as stream:
                    arrays[key] = read_array(stream, members[key].file_size, f"{key} in {path}")
    except (EOFError, NotImplementedError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path} is cut off or damaged, or is not an .npz file.") from error
    return used.listing(arrays)


def read_array(stream: IO[bytes], size: int, name: str) -> np.ndarray:
    """The array in a `.npy` stream of `size` bytes. Its header is not believed beyond that size."""
    try:
        is_first = npy.read_magic(stream) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(stream)
    except (ValueError, TokenError) as error:
        raise UserError(f"{name} is not a NumPy array.") from error
    if dtype.hasobject:
        raise UserError(
            f"{name} holds something other than plain arrays: Python objects, whose loading could run code."
        )
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize > size - stream.tell():
        raise UserError(f"{name} is cut off or damaged: it is too short for its shape, {shape}.")
    stream.seek(0)
    try:
        return npy.read_array(stream)
    except ValueError as error:
        raise UserError(f"{name} is cut off or damaged.") from error
    except MemoryError as error:
        raise too_large(name, size) from error


def _require_room(path: Path, size: int) -> None:
    import psutil

    if 2 * size > psutil.virtual_memory().total:  # the arrays, and the same pictures in RGB
        raise too_large(str(path), size)
