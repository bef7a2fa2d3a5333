"""Which device and precision a run uses."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Literal

import torch

from resnetkit.support.errors import UserError, first_line
from resnetkit.support.progress import SILENT, Progress

Precision = Literal["float32", "int16", "bfloat16", "float16"]
CPU = torch.device("cpu")
LEAST_FREE_BYTES = 10**9  # The libraries and the smallest job's maps take about as much.


def choose_device(name: str = "auto", progress: Progress = SILENT, local_rank: int = 0) -> torch.device:
    """CUDA if there is a GPU that works, else the CPU. Each process on a host takes the GPU of its number."""
    if name == "auto":
        if not torch.cuda.is_available():
            return CPU
        gpu = _numbered_gpu(local_rank)
        if not (trouble := _trouble_with(gpu)):
            return gpu
        progress.note(f"Using the CPU, since {trouble}.")
        return CPU
    kind, _, number = name.partition(":")
    if name not in ("cpu", "mps", "cuda") and not (kind == "cuda" and number.isdecimal()):
        raise UserError(f"Unknown device {name!r}. Choose from: auto, cpu, cuda, cuda:N, mps.")
    if kind == "mps" and not torch.backends.mps.is_available():
        raise UserError("PyTorch finds no Apple GPU here. Use --device cpu.")
    if kind != "cuda":
        return torch.device(kind)
    gpu = _numbered_gpu(int(number or local_rank))
    if trouble := _trouble_with(gpu, least_free=0):
        raise UserError(f"Cannot use the GPU, since {trouble}. Use --device cpu.")
    return gpu


def _numbered_gpu(index: int) -> torch.device:
    if index >= (count := torch.cuda.device_count()):
        raise UserError(
            f"There is no device cuda:{index}: PyTorch finds {count} GPUs here. Use --device cpu."
        )
    return torch.device("cuda", index)


def _trouble_with(gpu: torch.device, least_free: int = LEAST_FREE_BYTES) -> str:
    """Why the GPU is of no use, if it is not. PyTorch lists one that is too old or full like any other."""
    try:
        torch.ones(1, device=gpu).item()
        free = torch.cuda.mem_get_info(gpu)[0] + torch.cuda.memory_reserved(gpu)
    except RuntimeError as error:
        cause = first_line(error).rstrip(".")
        return f"the {torch.cuda.get_device_name(gpu)} fails ({cause})"
    return f"{gpu} has only {free / 1e9:.1f} GB of memory free" if free < least_free else ""


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies bfloat16 matrices in hardware."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def default_precision(device: torch.device, int16: bool = False) -> Precision:
    """Mixed precision on CUDA. Elsewhere float32, unless `int16` is allowed and the processor gains by it."""
    if int16:
        from resnetkit.kernels.processor import INT16_GAIN

        return "int16" if INT16_GAIN > 1 else "float32"
    if device.type != "cuda":
        return "float32"
    return "bfloat16" if has_bfloat16(device) else "float16"


def autocast(device: torch.device, precision: Precision) -> torch.autocast:
    mixed = precision in ("bfloat16", "float16")
    return torch.autocast(device.type, getattr(torch, precision) if mixed else None, enabled=mixed)


def seed_generators(device: torch.device, seed: int) -> None:
    """Seed the CPU's generator and the device's. Unlike `torch.manual_seed`, cheap enough for every step."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def own_generators(device: torch.device) -> AbstractContextManager:
    """A block after which the caller's random state is as it was."""
    return torch.random.fork_rng(devices=[device] if device.type == "cuda" else [])
