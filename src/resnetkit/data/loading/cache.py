"""Decoded pictures on disk, outside the data and bounded in size.

A collection is cut into chunks at places that depend only on the pictures' stamps, and a chunk's files are
named after those stamps. So a name stands for one content, processes need no lock, and a new or edited photo
costs one chunk. Everything here may fail, rot or vanish at any time: the pictures are then decoded again.
"""

import math
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from itertools import count, pairwise
from pathlib import Path
from typing import BinaryIO

import numpy as np
import xxhash

from resnetkit.support.errors import UserError
from resnetkit.support.files import atomic, cache_folder, is_partial

FORMAT = 4  # rises also when a picture comes to be decoded differently
SUFFIX = ".resnetkit"  # the folder may hold other people's files too
CHECKSUM_BYTES = 8
DEFAULT_GIGABYTES = 20


def cut(stamps: np.ndarray, usual: int) -> list[range]:
    """The chunks of a collection with these stamps: about the `usual` length, and at most twice that."""
    marks = [0, *(np.flatnonzero(stamps[:-1] % usual == 0) + 1).tolist(), len(stamps)]
    return [
        range(start, min(start + 2 * usual, end))
        for first, end in pairwise(marks)
        for start in range(first, end, 2 * usual)
    ]


def size_limit() -> int:
    text = os.environ.get("RESNETKIT_CACHE_GB") or str(DEFAULT_GIGABYTES)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return int(float(text) * 1e9)
    raise UserError(f"RESNETKIT_CACHE_GB is a number of gigabytes, not {text!r}.")


def file_size(rows: int, row_bytes: int) -> int:
    return rows * (row_bytes + CHECKSUM_BYTES)


class Cache:
    """Files of array rows, each row with its checksum. Only files for which room was reserved are written."""

    def __init__(self) -> None:
        self.folder = cache_folder() / "pictures"
        self._granted: set[Path] = set()

    def path(self, stamps: np.ndarray, kind: object) -> Path:
        """The file for one `kind` of result of the pictures with these stamps."""
        name = xxhash.xxh3_128_hexdigest(ascii((FORMAT, kind)).encode() + stamps.tobytes())
        return self.folder / f"{name}{SUFFIX}"

    def reserve(self, sizes: Mapping[Path, int]) -> None:
        """Make room for as many of these files as fit, at the cost of those that were used longest ago."""
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            present = self._files()
            held = sum(status.st_size for status in present.values())
            room = min(size_limit(), (held + shutil.disk_usage(self.folder).free) // 2)
            granted = set()
            for path, size in sizes.items():
                if size <= room:
                    room -= size
                    granted.add(path)
            for path in sorted(present, key=lambda path: -present[path].st_mtime_ns):
                if path in granted:
                    os.utime(path)
                elif (room := room - present[path].st_size) < 0:
                    path.unlink(missing_ok=True)
            self._granted = granted

    def holds(self, path: Path, size: int) -> bool:
        with suppress(OSError):
            return path.stat().st_size == size
        return False

    def accepts(self, path: Path) -> bool:
        return path in self._granted

    def write(self, path: Path, rows: np.ndarray) -> None:
        if self.accepts(path):
            with suppress(UserError), atomic(path, durable=False) as partial, partial.open("wb") as file:
                _write_rows(file, path, rows, 0)

    def read(self, path: Path, into: np.ndarray, first: int = 0) -> bool:
        """Fill `into` with the rows from `first` on, and say whether they are all there and undamaged."""
        rows, seed = _as_bytes(into), _seed(path)
        with suppress(OSError), path.open("rb") as file:
            file.seek(file_size(first, rows.shape[1]))
            return all(
                file.readinto(row.data) == len(row)
                and file.read(CHECKSUM_BYTES) == _checksum(row, seed + place)
                for place, row in enumerate(rows, first)
            )
        return False

    def mend(self, path: Path, rows: np.ndarray, first: int) -> None:
        """Put right the rows from `first` on, if the file is still there."""
        with suppress(OSError), path.open("r+b") as file:
            file.seek(file_size(first, rows[0].nbytes))
            _write_rows(file, path, rows, first)

    def _files(self) -> dict[Path, os.stat_result]:
        files = {}
        for path in self.folder.iterdir():
            if path.suffix == SUFFIX or is_partial(path):
                with suppress(FileNotFoundError):
                    files[path] = path.stat()
        return files


def _as_bytes(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(len(rows), -1, copy=False).view(np.uint8)


def _write_rows(file: BinaryIO, path: Path, rows: np.ndarray, first: int) -> None:
    """In one call, during which other threads can run."""
    data = _as_bytes(np.ascontiguousarray(rows))
    checksums = b"".join(map(_checksum, data, count(_seed(path) + first)))
    file.write(np.hstack([data, np.frombuffer(checksums, np.uint8).reshape(-1, CHECKSUM_BYTES)]).data)


def _seed(path: Path) -> int:
    """Of a file's first checksum; the others count on. So a sound row in the wrong place fails too."""
    return xxhash.xxh32_intdigest(path.name.encode()) << 32


def _checksum(row: np.ndarray, seed: int) -> bytes:
    return xxhash.xxh3_64_digest(row.data, seed)
