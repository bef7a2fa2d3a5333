"""Whether a batch fits. Linux kills a process that takes too much without a word, so this is asked first."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor, nn

from resnetkit.support.errors import UserError

CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def free_memory() -> int:
    """The bytes that this process could still take."""
    room = [psutil.virtual_memory().available]
    for limit in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # There is no container, or no limit.
            room.append(int(Path(limit).read_text()) - psutil.Process().memory_info().rss)
    return max(min(room), 0)


def kept_for_backward(module: nn.Module, inputs: Tensor) -> tuple[Any, int]:
    """The module's output, and the bytes that it keeps for the backward pass."""
    kept: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.detach()

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(keep, lambda _: inputs):
        output = module.eval()(inputs)
    return output, sum(tensor.untyped_storage().nbytes() for tensor in kept.values())


def check_room(bytes_each: int, batch_size: int, processes: int) -> None:
    needed, room = bytes_each * batch_size // processes, free_memory()
    if needed > room:
        fitting = room * processes // (2 * bytes_each)
        advice = f"--batch-size {1 << fitting.bit_length() - 1}" if fitting >= 2 else "a smaller --model"
        raise UserError(
            f"A batch of {batch_size:,} needs about {needed / 1e9:,.1f} GB, with {room / 1e9:,.1f} GB free.\n"
            f"Use {advice}, or smaller pictures with --set size=N."
        )


@contextmanager
def memory_advice(batch_size: int, device: torch.device) -> Iterator[None]:
    """Turn a failed allocation into the option that mends it."""
    try:
        yield
    except (MemoryError, torch.OutOfMemoryError) as error:
        if device.type == "cuda":
            free, whole = torch.cuda.mem_get_info(device)
            if (taken := whole - free - torch.cuda.memory_reserved(device)) > whole / 2:
                raise UserError(
                    f"Out of memory: other programs hold {taken / whole:.0%} of the GPU's.\n"
                    f"Wait for them, or use --device cpu, or --batch-size {max(batch_size // 2, 2)}."
                ) from error
        raise UserError(
            f"Out of memory with a batch of {batch_size:,}.\n"
            f"Use --batch-size {max(batch_size // 2, 2)}, or smaller pictures with --set size=N."
        ) from error
