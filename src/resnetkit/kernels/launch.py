"""Compiles kernels, and runs them on PyTorch's threads.

A kernel is a function of a job and a share number. The job is a `NamedTuple` of numbers and of
other such tuples. It names memory by address, counted in floats, with 0 for "none"; whoever
builds a job checks the shapes and keeps the tensors alive.
"""

import ctypes
import struct
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numba
import torch
from numba import types

from resnetkit.kernels.cache import compiled
from resnetkit.kernels.simd import call_address, integers

# Functions that kernels call: one that stays a function, and one that is copied into its caller.
# Each must say which it is, or it would take its caller's setting.
_callee = partial(numba.njit, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
subroutine, helper = partial(_callee, forceinline=False), partial(_callee, forceinline=True)

_compiling = threading.Lock()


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
            _parallel_for()(shares, struct.pack("q", kernel.compiled.address) + job)

    def changed(self, places: Sequence[int], *values: int) -> Launch:
        job = bytearray(self.job)
        for place, value in zip(places, values, strict=True):
            struct.pack_into("q", job, place, value)
        return Launch(self.kernel, bytes(job), self.shares)


def kernel(job_type: type) -> Callable[[Callable[..., None]], Kernel]:
    return lambda function: Kernel(job_type, function)


def _run_shares(first: int, end: int, context: int) -> None:
    """`context` points to a kernel's address, with its job behind it."""
    for share in range(first, end):
        call_address(integers(context // 4)[0], context + 8, share)


@cache
def _parallel_for() -> Callable[[int, bytes], None]:
    """A loop over shares on PyTorch's own threads, through its stable C interface.

    Numba's pool is PyTorch's only on Linux. Elsewhere each of the two would spin while the other works.
    """
    library = ctypes.CDLL("torch_cpu.dll" if sys.platform == "win32" else torch._C.__file__)
    loop = library.torch_parallel_for
    loop.argtypes = *[ctypes.c_int64] * 3, ctypes.c_void_p, ctypes.c_char_p
    with _compiling:
        code = compiled(_run_shares, types.void(types.int64, types.int64, types.intp))

    def run(shares: int, context: bytes) -> None:
        if loop(0, shares, 1, code.address, context):
            raise RuntimeError("PyTorch could not run a kernel on its threads.")

    return run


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
