"""Decoded pictures on disk, outside the data and bounded in size.

A collection is cut into chunks at places that depend only on the pictures' stamps, and a chunk's files are
named after those stamps. So files never change, processes need no lock, and a new or edited photo costs
one chunk. Everything here may fail or vanish at any time: the pictures are then decoded again.
"""

import math
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import xxhash

from resnetkit.support.errors import UserError
from resnetkit.support.files import atomic, cache_folder

FORMAT = 1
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


class Cache:
    """Files of raw array rows. Only those for which room was reserved are written."""

    def __init__(self) -> None:
        self.folder = cache_folder() / "pictures"
        self._granted: set[Path] = set()

    def path(self, stamps: np.ndarray, kind: object) -> Path:
        """The file for one `kind` of result of the pictures with these stamps."""
        return self.folder / xxhash.xxh3_128_hexdigest(ascii((FORMAT, kind)).encode() + stamps.tobytes())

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
            with suppress(UserError), atomic(path) as partial:
                partial.write_bytes(rows.data)

    def read(self, path: Path, into: np.ndarray, offset: int = 0) -> bool:
        """Fill `into` from the file, and say whether that worked."""
        with suppress(OSError), path.open("rb") as file:
            file.seek(offset)
            return file.readinto(into.data) == into.nbytes
        return False

    def _files(self) -> dict[Path, os.stat_result]:
        files = {}
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):
                files[path] = path.stat()
        return files
