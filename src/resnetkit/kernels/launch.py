"""Compiles kernels once, keeps them on disk, and runs them on PyTorch's threads.

A kernel is a function of a job and a share number. The job is a `NamedTuple` of numbers and of
other such tuples. It names memory by address, counted in floats, with 0 for "none"; whoever
builds a job checks the shapes and keeps the tensors alive.
"""

import ctypes
import hashlib
import os
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
import platformdirs
import torch
from numba import types

from resnetkit.kernels.processor import LANES
from resnetkit.kernels.simd import call_address

# Functions that kernels call: one that stays a function, and one that is copied into its caller.
subroutine = partial(numba.njit, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
helper = partial(subroutine, forceinline=True)

_compiling = threading.RLock()
_workqueue = threading.Lock()


def address(tensor: torch.Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr() // 4


@helper
def part(count: int, shares: int, share: int) -> tuple[int, int]:
    """The start and end of one of `shares` nearly equal parts of `range(count)`."""
    return count * share // shares, count * (share + 1) // shares


class Kernel:
    """`function(jobs, share)` as machine code, where `jobs[0]` is a `job_type`."""

    def __init__(self, job_type: type, function: Callable[..., None]) -> None:
        self.job_type, self.function = job_type, function
        self.layout = struct.Struct(_layout(job_type))
        self.compiled: Any = None
        self.launches = 0

    def compile(self) -> None:
        with _caching() as kept:
            if self.compiled is None:
                signature = types.void(types.CPointer(_numba_type(self.job_type)), types.intp)
                self.compiled = numba.cfunc(signature, cache=kept, error_model="numpy")(self.function)
                self.alone = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_ssize_t)(self.compiled.address)

    def __call__(self, job: tuple, shares: int = 1) -> None:
        if self.compiled is None:
            self.compile()
        self.launches += 1
        packed = ctypes.create_string_buffer(self.layout.size)
        self.layout.pack_into(packed, 0, *_flatten(job))
        if shares == 1:  # Touches no thread pool, so it also works in a forked child.
            self.alone(packed, 0)
            return
        spread, guard = thread_pool()
        with guard:
            threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
            spread(self.compiled.address, ctypes.addressof(packed), shares, threads)


def kernel(job_type: type) -> Callable[[Callable[..., None]], Kernel]:
    return lambda function: Kernel(job_type, function)


def _spread(function: int, job: int, shares: int) -> None:
    for share in numba.prange(shares):
        call_address(function, job, share)


@cache
def thread_pool() -> tuple[Callable[..., None], Any]:
    """The one parallel loop, and what to hold while in it: `workqueue` takes one caller at a time."""
    if "NUMBA_THREADING_LAYER_PRIORITY" not in os.environ:
        numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]  # OpenMP is PyTorch's pool.
    threads = torch.get_num_threads()
    with _caching() as kept:
        loop = numba.njit("void(intp, intp, intp)", parallel=True, nogil=True, cache=kept)(_spread)
    numba.get_num_threads()  # Starts the pool, which resets OpenMP's thread count.
    torch.set_num_threads(threads)
    chosen = threading.local()

    def spread(function: int, job: int, shares: int, threads: int) -> None:
        if getattr(chosen, "threads", 0) != threads:
            numba.set_num_threads(threads)
            chosen.threads = threads
        loop(function, job, shares)

    return spread, _workqueue if numba.threading_layer() == "workqueue" else nullcontext()


@cache
def compiled_folder() -> Path:
    """Named by all kernel sources, because Numba only notices changes to a function's own file."""
    digest = hashlib.sha256(f"{LANES} {numba.__version__} {sys.version} {__file__}".encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes() + str(source.stat().st_mtime).encode())
    root = numba.config.CACHE_DIR or platformdirs.user_cache_dir("resnetkit")
    return Path(root, "kernels", digest.hexdigest()[:16])


@contextmanager
def _caching() -> Iterator[bool]:
    """Point Numba at the folder. Gives whether it can be written: if not, each process compiles."""
    with _compiling:
        folder, before = compiled_folder(), numba.config.CACHE_DIR
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
        numba.config.CACHE_DIR = str(folder)
        try:
            yield os.access(folder, os.W_OK)
        finally:
            numba.config.CACHE_DIR = before


def _numba_type(kind: type) -> types.Type:
    if kind in (int, float):
        return numba.typeof(kind())
    return types.BaseTuple.from_types([_numba_type(field) for field in kind.__annotations__.values()], kind)


def _layout(kind: type) -> str:
    return {int: "q", float: "d"}.get(kind) or "".join(map(_layout, kind.__annotations__.values()))


def _flatten(job: tuple) -> list[float]:
    numbers: list[float] = []
    for field in job:
        if isinstance(field, tuple):
            numbers.extend(field)
        else:
            numbers.append(field)
    return numbers
