"""Memory for maps and scratch, kept cheap to get and to touch."""

import ctypes
import platform
import threading

import numpy as np
import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h
_LINE_BYTES = 64
_LARGE = 1 << 20  # bytes; for a smaller map, the quickest call matters more
_NUMPY = {torch.float32: np.float32, torch.uint8: np.uint8}

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_local = threading.local()


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default it unmaps each, and every step faults them in again."""
    if _glibc is not None:
        _glibc.mallopt(_M_MMAP_MAX, 0)
        _glibc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def _aligned(size: int) -> np.ndarray:
    """Bytes from the start of a cache line.

    They come from NumPy, for two reasons. PyTorch asks for aligned blocks, and glibc cannot serve
    such a request from a freed block of the same size, so the heap would grow by half. And NumPy
    asks for huge pages: tiles touch more rows at once than there are translations cached for small ones.
    """
    block = np.empty(size + _LINE_BYTES, np.uint8)
    start = -block.ctypes.data % _LINE_BYTES
    return block[start : start + size]


def new_map(
    images: int, channels: int, height: int, width: int, dtype: torch.dtype = torch.float32
) -> torch.Tensor:
    size = images * channels * height * width * dtype.itemsize
    if size < _LARGE:
        shape = images, channels, height, width
        return torch.empty(shape, dtype=dtype, device="cpu", memory_format=torch.channels_last)
    values = _aligned(size).view(_NUMPY[dtype]).reshape(images, height, width, channels)
    return torch.from_numpy(values.transpose(0, 3, 1, 2))


def new_floats(count: int) -> torch.Tensor:
    return torch.from_numpy(_aligned(4 * count).view(np.float32))


def scratch_memory(floats: int) -> torch.Tensor:
    """Memory that the calling thread reuses from layer to layer, so that it stays in the caches."""
    if not hasattr(_local, "scratch") or _local.scratch.numel() < floats:
        _local.scratch = new_floats(floats).zero_()
    return _local.scratch
