"""Gets a process ready to run the kernels."""

import ctypes
import platform

from resnetkit.kernels import batch_norm, convolution, passes, pooling
from resnetkit.kernels.launch import compiled_folder
from resnetkit.support.progress import Progress

KERNELS = (
    convolution.convolution_kernel,
    passes.reading_kernel,
    passes.writing_kernel,
    pooling.pooling_kernel,
    batch_norm.fitting_kernel,
    batch_norm.differentiating_kernel,
)

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default it unmaps each, and every step faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def prepare(progress: Progress) -> None:
    """Load the kernels, or compile them if this machine has not yet."""
    if all(kernel.compiled is not None for kernel in KERNELS):
        return
    keep_freed_memory()
    first_time = len(list(compiled_folder().glob("*/*.nbi"))) < len(KERNELS)
    if first_time:
        progress.note("Compiling the CPU kernels. This happens once, and they are cached for later runs.")
    with (progress if first_time else Progress()).task("Compiling", len(KERNELS), "kernels") as advance:
        for kernel in KERNELS:
            kernel.compile()
            advance(1)
