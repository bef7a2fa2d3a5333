"""Numbered collections of pictures that are not decoded yet."""

import hashlib
import io
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash

from resnetkit.data.images.decoding import Ranged
from resnetkit.data.images.ranges import Range

if sys.platform == "win32":
    from resnetkit.support import windows

READING = os.O_RDONLY | getattr(os, "O_BINARY", 0)


def hashed(*parts: object) -> int:
    """A 64-bit hash of plain values that is the same in every process."""
    return xxhash.xxh3_64_intdigest(ascii(parts).encode())


def file_stamp(path: str | os.PathLike[str]) -> int:
    """Changes when the file does, also if a copy has kept the old modification time."""
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path for each of 100,000 files costs more than the call)
        change = _last_change(path, status)
    except OSError, ValueError:
        return hashed(os.fspath(path))
    return hashed(os.fspath(path), status.st_ino, status.st_size, status.st_mtime_ns, change)


def _last_change(path: str | os.PathLike[str], status: os.stat_result) -> int | bytes:
    if sys.platform != "win32":
        return status.st_ctime_ns
    else:  # where st_ctime is the time of creation
        if time := windows.change_time(path):
            return time
        with io.FileIO(path) as file:
            return hashlib.file_digest(file, "sha1").digest()


class Images(ABC):
    """`names` are for people: a file's path, or a place such as `test[12]`."""

    names: Sequence[str]
    value_range: Range | None = None  # black and white, for those of more than 8 bits

    def __len__(self) -> int:
        return len(self.names)

    @abstractmethod
    def __getitem__(self, index: int) -> Any:
        """Something that `decode` takes. Any thread may ask."""

    @abstractmethod
    def stamps(self) -> np.ndarray:
        """A uint64 for each picture that changes whenever the picture does: its key in the cache."""

    def read_together(self, indices: range, length: int) -> dict[int, bytes]:
        """The contents of those of these pictures that are files of less than `length` bytes."""
        return {}

    def subset(self, rows: np.ndarray) -> Images:
        return SomeImages(self, rows.tolist())

    def in_range(self, value_range: Range | None) -> Images:
        """These pictures, to be decoded with that range. None leaves them to the fixed rule."""
        return self if value_range is None else RangedImages(self, value_range)


class SomeImages(Images):
    def __init__(self, images: Images, rows: list[int]) -> None:
        self.images, self.rows, self.names = images, rows, [images.names[row] for row in rows]

    def __getitem__(self, index: int) -> Any:
        return self.images[self.rows[index]]

    def stamps(self) -> np.ndarray:
        return self.images.stamps()[self.rows]


class RangedImages(Images):
    value_range: Range

    def __init__(self, images: Images, value_range: Range) -> None:
        self.images, self.names, self.value_range = images, images.names, value_range

    def __getitem__(self, index: int) -> Ranged:
        return Ranged(self.images[index], self.value_range)

    def stamps(self) -> np.ndarray:
        return self.images.stamps() ^ np.uint64(hashed(*map(float, self.value_range)))

    def read_together(self, indices: range, length: int) -> dict[int, bytes]:
        return self.images.read_together(indices, length)


class FileImages(Images):
    def __init__(self, paths: Sequence[str], names: Sequence[str] | None = None) -> None:
        self.paths, self.names = paths, names or paths

    def __getitem__(self, index: int) -> str:
        return self.paths[index]

    def stamps(self) -> np.ndarray:
        return np.fromiter(map(file_stamp, self.paths), np.uint64, len(self))

    def subset(self, rows: np.ndarray) -> Images:
        return FileImages(*([items[row] for row in rows.tolist()] for items in (self.paths, self.names)))

    def read_together(self, indices: range, length: int) -> dict[int, bytes]:
        """Has the system read the files together. Waiting for a tiny one takes longer than decoding it."""
        files = {}
        try:
            for index in indices:
                files[index] = file = os.open(self.paths[index], READING)
                if hasattr(os, "posix_fadvise"):
                    os.posix_fadvise(file, 0, length, os.POSIX_FADV_WILLNEED)
            contents = {index: os.read(file, length) for index, file in files.items()}
        except OSError, ValueError:  # the decoder will say which file it is, and why
            return {}
        finally:
            for file in files.values():
                os.close(file)
        return {index: content for index, content in contents.items() if len(content) < length}


class ArrayImages(Images):
    """Pictures of one size in memory: uint8 NHWC, RGB."""

    def __init__(self, pixels: np.ndarray, names: Sequence[str], value_range: Range | None = None) -> None:
        self.pixels, self.names, self.value_range = pixels, names, value_range

    def in_range(self, value_range: Range | None) -> Images:
        return self

    def __getitem__(self, index: int) -> np.ndarray:
        return self.pixels[index]

    def stamps(self) -> np.ndarray:
        return np.fromiter(map(fingerprint, self.pixels), np.uint64, len(self))


def fingerprint(pixels: np.ndarray) -> int:
    """Equal for equal pixels (contiguous uint8 HWC), whatever file or format they came from."""
    return xxhash.xxh3_64_intdigest(pixels.data, seed=pixels.shape[1])
