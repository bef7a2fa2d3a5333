"""Which device and precision a run uses."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Literal

import torch

from resnetkit.support.errors import UserError

Precision = Literal["float32", "bfloat16", "float16"]


def choose_device(name: str = "auto", local_rank: int = 0) -> torch.device:
    """CUDA if there is one, else the CPU. Each process on a host takes the GPU of its own number."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, number = name.partition(":")
    if name not in ("cpu", "mps", "cuda") and not (kind == "cuda" and number.isdecimal()):
        raise UserError(f"Unknown device {name!r}. Choose from: auto, cpu, cuda, cuda:N, mps.")
    if kind == "mps" and not torch.backends.mps.is_available():
        raise UserError("PyTorch finds no Apple GPU here. Use --device cpu.")
    if kind != "cuda":
        return torch.device(kind)
    index, count = int(number or local_rank), torch.cuda.device_count()
    if index >= count:
        raise UserError(
            f"There is no device cuda:{index}: PyTorch finds {count} GPUs here. Use --device cpu."
        )
    return torch.device("cuda", index)


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies bfloat16 matrices in hardware."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def default_precision(device: torch.device) -> Precision:
    """Mixed precision on CUDA, float32 elsewhere."""
    if device.type != "cuda":
        return "float32"
    return "bfloat16" if has_bfloat16(device) else "float16"


def autocast(device: torch.device, precision: Precision) -> torch.autocast:
    mixed = precision != "float32"
    return torch.autocast(device.type, getattr(torch, precision) if mixed else None, enabled=mixed)


def seed_generators(device: torch.device, seed: int) -> None:
    """Seed the CPU's generator and the device's. Unlike `torch.manual_seed`, cheap enough for every step."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def own_generators(device: torch.device) -> AbstractContextManager:
    """A block after which the caller's random state is as it was."""
    return torch.random.fork_rng(devices=[device] if device.type == "cuda" else [])
