"""Loading the libraries that training on a GPU needs, which takes longer than a short run does."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import torch

from resnetkit.gpu.switches import exactly


@contextmanager
def warming_up(choose: Callable[[], torch.device]) -> Iterator[Future[torch.device]]:
    """A block of work for the host, during which threads choose the device and load its libraries."""

    def load(library: Callable[[torch.device], object]) -> None:
        if chosen.result().type == "cuda":
            library(chosen.result())  # what fails here fails again in use

    with ThreadPoolExecutor(2) as pool:
        chosen = pool.submit(choose)
        for library in _load_cudnn_and_cublas, trouble_with_triton:
            pool.submit(load, library)
        yield chosen


def _load_cudnn_and_cublas(device: torch.device) -> None:
    with exactly(device):
        for dtype in torch.bfloat16, torch.float32:
            maps = torch.ones(64, 64, 3, 3, dtype=dtype, device=device).to(memory_format=torch.channels_last)
            torch.conv2d(maps, maps, padding=1)
            torch.bmm(maps[0], maps[0])


@cache
def trouble_with_triton(device: torch.device) -> str:
    """A sentence on why the fused kernels cannot run on `device`, if they cannot.

    PyTorch brings Triton on Linux only, and Triton needs a C compiler.
    """
    if torch.cuda.get_device_capability(device) < (8, 0):
        return "The fused kernels need a GPU of the Ampere generation or later."
    try:
        from resnetkit.gpu import kernels

        with torch.cuda.device(device):
            kernels.total_gradients[1,](*(torch.zeros(32, device=device) for _ in range(3)), 1, 16)
    except Exception as error:  # its compilers, loaders and cache each have their own
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        return f"The fused kernels need Triton, which fails here: {cause}."
    return ""
