"""Numbered collections of pictures that are not decoded yet."""

import hashlib
import io
import math
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash

from resnetkit.data.images.bands import Bands, PixelFormat, strips
from resnetkit.data.images.ranges import Range, usual_ranges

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
    facts = b"%d %d %d %d " % (status.st_ino, status.st_size, status.st_mtime_ns, change)
    return xxhash.xxh3_64_intdigest(facts + os.fsencode(path))


def _last_change(path: str | os.PathLike[str], status: os.stat_result) -> int:
    if sys.platform != "win32":
        return status.st_ctime_ns
    else:  # where st_ctime is the time of creation
        if time := windows.change_time(path):
            return time
        with io.FileIO(path) as file:
            return int.from_bytes(hashlib.file_digest(file, "sha1").digest())


class Images(ABC):
    """`names` are for people: a file's path, or a place such as `test[12]`."""

    names: Sequence[str]

    def __len__(self) -> int:
        return len(self.names)

    @abstractmethod
    def __getitem__(self, index: int) -> Any:
        """Something that `decode` takes. Any thread may ask."""

    @abstractmethod
    def stamps(self) -> np.ndarray:
        """A uint64 for each picture that changes whenever the picture does: its key in the cache."""

    def contents(self, indices: Sequence[int], length: int) -> list[bytes | None]:
        """The bytes of these pictures' files, if they are at hand. One of `length` or more may be None."""
        return []

    def subset(self, rows: np.ndarray) -> Images:
        return SomeImages(self, rows.tolist())

    def levels(self, wanted: PixelFormat) -> np.ndarray | None:
        """All the pictures in this format, NHWC, if they can be had at once with no decoding."""
        return None


class SomeImages(Images):
    def __init__(self, images: Images, rows: list[int]) -> None:
        self.images, self.rows, self.names = images, rows, [images.names[row] for row in rows]

    def __getitem__(self, index: int) -> Any:
        return self.images[self.rows[index]]

    def stamps(self) -> np.ndarray:
        return self.images.stamps()[self.rows]

    def contents(self, indices: Sequence[int], length: int) -> list[bytes | None]:
        return self.images.contents([self.rows[index] for index in indices], length)


class FileImages(Images):
    def __init__(self, paths: Sequence[str], names: Sequence[str] | None = None) -> None:
        self.paths, self.names = paths, names or paths

    def __getitem__(self, index: int) -> str:
        return self.paths[index]

    def stamps(self) -> np.ndarray:
        return np.fromiter(map(file_stamp, self.paths), np.uint64, len(self))

    def contents(self, indices: Sequence[int], length: int) -> list[bytes | None]:
        """Has the system read the files together. Waiting for a tiny one takes longer than decoding it."""
        files: list[int] = []
        try:
            files.extend(os.open(self.paths[index], READING) for index in indices)
            for file in files if hasattr(os, "posix_fadvise") else ():
                os.posix_fadvise(file, 0, length, os.POSIX_FADV_WILLNEED)
            return [content if len(content := os.read(file, length)) < length else None for file in files]
        except OSError, ValueError:  # The decoder will say which file it is, and why.
            return []
        finally:
            for file in files:
                os.close(file)


class ArrayImages(Images):
    """Arrays of pictures of one shape: NHWC, of any type of number."""

    def __init__(self, stacks: list[np.ndarray], names: Sequence[str]) -> None:
        self.stacks, self.names = stacks, names
        self.starts = np.cumsum([0, *map(len, stacks)])

    def __getitem__(self, index: int) -> np.ndarray:
        part = int(np.searchsorted(self.starts, index, side="right")) - 1
        return self.stacks[part][index - self.starts[part]]

    def subset(self, rows: np.ndarray) -> Images:
        parts = np.split(np.isin(np.arange(len(self)), rows), self.starts[1:-1])
        stacks = [stack[part] for stack, part in zip(self.stacks, parts, strict=True)]
        return ArrayImages(stacks, [self.names[row] for row in rows.tolist()])

    def stamps(self) -> np.ndarray:
        return np.fromiter((array_stamp(picture) for stack in self.stacks for picture in stack), np.uint64)

    def levels(self, wanted: PixelFormat) -> np.ndarray | None:
        import psutil

        _, height, width, channels = self.stacks[0].shape
        shape = (len(self), height, width, wanted.channels)
        is_large = math.prod(shape) * wanted.dtype.itemsize > psutil.virtual_memory().total / 4
        ranges = [wanted.value_range or _narrowest_range(stack) for stack in self.stacks]
        if (
            is_large
            or None in ranges
            or (channels != wanted.channels and (channels, wanted.channels) != (1, 3))
        ):
            return None
        pixels = np.empty(shape, wanted.dtype)
        for stack, ends, part in zip(self.stacks, ranges, np.split(pixels, self.starts[1:-1]), strict=True):
            if stack.dtype != np.uint8:
                for some in strips(
                    len(stack), height * width
                ):  # With one range, many can be one tall picture.
                    tall = Bands(stack[some].reshape(-1, width, channels)).levels(ends, wanted.deep)
                    part[some] = tall.reshape(-1, height, width, channels)
            elif stack.flags.c_contiguous and channels == wanted.channels:
                part[:] = stack
            else:
                for channel in range(wanted.channels):  # For planar data this is several times quicker.
                    part[..., channel] = stack[..., channel % channels]
        if (
            all(stack.dtype == pixels.dtype == np.uint8 for stack in self.stacks)
            and channels == wanted.channels
        ):
            self.stacks = np.split(pixels, self.starts[1:-1])  # They are the same, so one copy is enough.
        return pixels


def _narrowest_range(stack: np.ndarray) -> Range | None:
    """The range that the fixed rule gives each of these pictures, if it is sure to give all the same."""
    black, white = ends = usual_ranges(stack.dtype)[0]
    return (
        ends
        if stack.dtype == np.uint8 or black <= stack.min(initial=0) <= stack.max(initial=0) <= white
        else None
    )


def array_stamp(values: np.ndarray) -> int:
    return xxhash.xxh3_64_intdigest(values.tobytes(), seed=hashed(values.shape, values.dtype.str))


def fingerprint(pixels: np.ndarray) -> int:
    """Equal for equal pixels (contiguous HWC), whatever file or format they came from."""
    return xxhash.xxh3_64_intdigest(pixels.data, seed=pixels.shape[1])
