"""Memory for maps and scratch, kept cheap to get and to touch."""

import ctypes
import mmap
import platform
import threading

import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h
_HUGE_PAGE = 2 << 20

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_local = threading.local()


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default it unmaps each, and every step faults them in again."""
    if _glibc is not None:
        _glibc.mallopt(_M_MMAP_MAX, 0)
        _glibc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def _on_huge_pages(tensor: torch.Tensor) -> torch.Tensor:
    """Tiles touch many rows at once, more than there are translations cached for small pages."""
    if _glibc is not None and tensor.nbytes >= _HUGE_PAGE:
        start = tensor.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE
        _glibc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(tensor.nbytes), mmap.MADV_HUGEPAGE)
    return tensor


def new_map(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return _on_huge_pages(torch.empty(shape, dtype=dtype, device="cpu", memory_format=torch.channels_last))


def scratch_memory(floats: int) -> torch.Tensor:
    """Memory that the calling thread reuses from layer to layer, so that it stays in the caches."""
    if not hasattr(_local, "scratch") or _local.scratch.numel() < floats:
        _local.scratch = _on_huge_pages(torch.empty(floats, dtype=torch.float32, device="cpu")).zero_()
    return _local.scratch
