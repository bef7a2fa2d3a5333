"""Compiles kernels, and runs them on PyTorch's threads.

A kernel is a function of a job and a share number. The job is a `NamedTuple` of numbers and of
other such tuples. It names memory by address, counted in floats, with 0 for "none"; whoever
builds a job checks the shapes and keeps the tensors alive.
"""

import ctypes
import os
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache, partial
from typing import Any, NamedTuple

import numba
import torch
from numba import types

from resnetkit.kernels.cache import compiled
from resnetkit.kernels.simd import call_address

# Functions that kernels call: one that stays a function, and one that is copied into its caller.
subroutine = partial(numba.njit, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
helper = partial(subroutine, forceinline=True)

_compiling, _starting = threading.RLock(), threading.Lock()


def address(tensor: torch.Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr() // 4


@helper
def portion(count: int, shares: int, share: int) -> tuple[int, int]:
    """The start and end of one of `shares` nearly equal parts of `range(count)`."""
    return count * share // shares, count * (share + 1) // shares


class Kernel:
    """`function(jobs, share)` as machine code, where `jobs[0]` is a `job_type`."""

    def __init__(self, job_type: type, function: Callable[..., None]) -> None:
        self.job_type, self.function = job_type, function
        self.layout = struct.Struct("".join("d" if kind is float else "q" for _, kind in _fields(job_type)))
        self.compiled: Any = None
        self.launches = 0

    def compile(self) -> None:
        with _compiling:
            if self.compiled is None:
                signature = types.void(types.CPointer(_numba_type(self.job_type)), types.intp)
                code = compiled(self.function, signature, error_model="numpy")
                self.alone = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_ssize_t)(code.address)
                self.compiled = code

    def prepare(self, job: tuple, shares: int = 1) -> Launch:
        if self.compiled is None:
            self.compile()
        numbers: list[float] = []
        for field in job:
            numbers += field if isinstance(field, tuple) else (field,)
        return Launch(self, self.layout.pack(*numbers), shares)

    def __call__(self, job: tuple, shares: int = 1) -> None:
        self.prepare(job, shares).run()

    def place(self, path: str) -> int:
        """Where a field such as "source.data" lies in a packed job."""
        return 8 * [name for name, _ in _fields(self.job_type)].index(path)


class Launch(NamedTuple):
    """A packed job, which may run any number of times."""

    kernel: Kernel
    job: bytes
    shares: int

    def run(self) -> None:
        kernel, job, shares = self
        kernel.launches += 1
        if shares == 1:  # Touches no thread pool, so it also works in a forked child.
            kernel.alone(job, 0)
        else:
            thread_pool()(kernel.compiled.address, job, shares)

    def changed(self, places: Sequence[int], *integers: int) -> Launch:
        job = bytearray(self.job)
        for place, integer in zip(places, integers, strict=True):
            struct.pack_into("q", job, place, integer)
        return Launch(self.kernel, bytes(job), self.shares)


def kernel(job_type: type) -> Callable[[Callable[..., None]], Kernel]:
    return lambda function: Kernel(job_type, function)


def _spread(function: int, job: int, shares: int) -> None:
    for share in numba.prange(shares):
        call_address(function, job, share)


def thread_pool() -> Callable[[int, bytes, int], None]:
    """The one parallel loop: over the shares of a compiled kernel's job."""
    with _starting:  # Two first callers would each make a loop, with a lock of its own.
        return _start_pool()


@cache
def _start_pool() -> Callable[[int, bytes, int], None]:
    if "NUMBA_THREADING_LAYER_PRIORITY" not in os.environ:
        numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]  # OpenMP is PyTorch's pool.
    threads = torch.get_num_threads()
    code = compiled(_spread, types.void(types.intp, types.intp, types.intp), parallel=True)
    loop = ctypes.CFUNCTYPE(None, ctypes.c_ssize_t, ctypes.c_char_p, ctypes.c_ssize_t)(code.address)
    numba.get_num_threads()  # Starts the pool, which resets OpenMP's thread count.
    torch.set_num_threads(threads)
    chosen = threading.local()
    turn = (
        threading.Lock() if numba.threading_layer() == "workqueue" else nullcontext()
    )  # one caller at a time

    def spread(function: int, job: bytes, shares: int) -> None:
        with turn:
            if getattr(chosen, "threads", 0) != torch.get_num_threads():
                chosen.threads = torch.get_num_threads()
                numba.set_num_threads(min(chosen.threads, numba.config.NUMBA_NUM_THREADS))
            loop(function, job, shares)

    spread.code = code  # type: ignore[attr-defined]  # The machine code lives as long as this does.
    return spread


def _numba_type(kind: type) -> types.Type:
    if kind in (int, float):
        return numba.typeof(kind())
    return types.BaseTuple.from_types([_numba_type(field) for field in kind.__annotations__.values()], kind)


def _fields(kind: type, prefix: str = "") -> Iterator[tuple[str, type]]:
    for name, field in kind.__annotations__.items():
        if field in (int, float):
            yield prefix + name, field
        else:
            yield from _fields(field, f"{prefix}{name}.")
