"""Memory for maps and scratch, kept cheap to get and to touch.

The C library hands a large block back to the system when it is freed, and the next step would fault each
page in again. Its settings belong to the whole process, so the kernels keep large blocks of their own.
"""

import math
import os
import threading
import weakref
from collections.abc import Sequence

import numpy as np
import torch

_LINE_BYTES = 64
_LARGE = 1 << 17  # bytes; glibc keeps smaller blocks by itself
_SEGMENT = 1 << 28  # bytes; a page costs nothing until it is touched
_NUMPY = {torch.float32: np.float32, torch.uint8: np.uint8}

_local = threading.local()


def _aligned(size: int) -> np.ndarray:
    """Bytes from the start of a cache line.

    NumPy asks for huge pages: tiles touch more rows at once than there are translations for small ones.
    """
    block = np.empty(size + _LINE_BYTES, np.uint8)
    start = -block.ctypes.data % _LINE_BYTES
    return block[start : start + size]


class _Segment:
    """A block of memory and its free ranges."""

    def __init__(self, size: int) -> None:
        self.memory = _aligned(size)
        self.ends, self.starts = {0: size}, {size: 0}  # by the range's start, and by its end

    def take(self, start: int, size: int) -> None:
        end = self.ends.pop(start)
        if start + size < end:
            self.ends[start + size], self.starts[end] = end, start + size
        else:
            del self.starts[end]

    def give_back(self, start: int, end: int) -> None:
        start, end = self.starts.pop(start, start), self.ends.pop(end, end)
        self.ends[start], self.starts[end] = end, start


class _Lease(weakref.ref):
    """Refers to an array that lies in a range of a segment."""

    __slots__ = "place"
    place: tuple[_Segment, int, int]


class Pool:
    """Lends each array the first free range that fits, so that few pages are ever touched."""

    def __init__(self) -> None:
        self.segments: list[_Segment] = []
        self.leases: dict[int, _Lease] = {}
        self.ended: list[_Lease] = []  # An array can die at any moment, also while the lock is held.
        self.lock = threading.Lock()

    def array(self, shape: Sequence[int], strides: Sequence[int], dtype: type, size: int) -> np.ndarray:
        size += -size % _LINE_BYTES
        with self.lock:
            self._collect()
            segment, start = self._first_fit(size)
            segment.take(start, size)
            array: np.ndarray = np.ndarray(shape, dtype, segment.memory, start, strides)
            lease = _Lease(array, self.ended.append)
            lease.place, self.leases[id(lease)] = (segment, start, start + size), lease
        return array

    def _first_fit(self, size: int) -> tuple[_Segment, int]:
        for segment in self.segments:
            if starts := [start for start, end in segment.ends.items() if end - start >= size]:
                return segment, min(starts)
        self.segments.append(_Segment(max(size, _SEGMENT)))
        return self.segments[-1], 0

    def _collect(self) -> None:
        while self.ended:
            segment, start, end = self.leases.pop(id(self.ended.pop())).place
            segment.give_back(start, end)

    def trim(self) -> None:
        """Hand the segments that are not in use back to the system."""
        if self.lock.acquire(blocking=False):  # A finaliser calls this, perhaps within `array`.
            try:
                self._collect()
                self.segments = [each for each in self.segments if each.ends.get(0) != len(each.memory)]
            finally:
                self.lock.release()


pool = Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=pool.lock.acquire, after_in_parent=pool.lock.release, after_in_child=pool.lock.release
    )


def new_dense(
    shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype = torch.float32
) -> torch.Tensor:
    """The strides must leave no gaps."""
    width = dtype.itemsize
    if (size := math.prod(shape) * width) < _LARGE:
        return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    return torch.from_numpy(pool.array(shape, [stride * width for stride in strides], _NUMPY[dtype], size))


def new_map(
    images: int, channels: int, height: int, width: int, dtype: torch.dtype = torch.float32
) -> torch.Tensor:
    row = width * channels
    return new_dense((images, channels, height, width), (height * row, 1, row, channels), dtype)


def new_floats(count: int) -> torch.Tensor:
    """Memory that lasts, and so is not the pool's."""
    return torch.from_numpy(_aligned(4 * count).view(np.float32))


def scratch_memory(floats: int) -> torch.Tensor:
    """Memory that the calling thread reuses from layer to layer, so that it stays in the caches."""
    if not hasattr(_local, "scratch") or _local.scratch.numel() < floats:
        _local.scratch = new_floats(floats).zero_()
    return _local.scratch
