"""Whether a batch fits. Linux kills a process that takes too much without a word, so this is asked first."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch
from torch import Tensor, nn

from resnetkit.support.errors import UserError

CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def memory_of(device: torch.device) -> int:
    """The bytes that this process could still take."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    room = [psutil.virtual_memory().available]
    for limit in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no container, or no limit
            room.append(int(Path(limit).read_text()) - psutil.Process().memory_info().rss)
    return min(room)


def probe(module: nn.Module, inputs: Tensor) -> tuple[Tensor, int]:
    """The module's output, and the bytes for each input that it keeps for the backward pass."""
    kept: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.detach()

    module.eval()
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(keep, lambda _: inputs):
        output = module(inputs)
    weights = {tensor.untyped_storage().data_ptr() for tensor in (*module.parameters(), *module.buffers())}
    total = sum(tensor.untyped_storage().nbytes() for place, tensor in kept.items() if place not in weights)
    return output, total // len(inputs)


def check_room(bytes_each: int, batch_size: int, processes: int, device: torch.device) -> None:
    needed, room = bytes_each * batch_size // processes, memory_of(device)
    if needed > room:
        fitting = room * processes // (2 * bytes_each)
        advice = f"--batch-size {1 << fitting.bit_length() - 1}" if fitting >= 2 else "a smaller --model"
        raise UserError(
            f"A batch of {batch_size:,} needs about {needed / 1e9:,.1f} GB, with {room / 1e9:,.1f} GB free.\n"
            f"Use {advice}, or smaller pictures with --set size=N."
        )


@contextmanager
def memory_advice(batch_size: int) -> Iterator[None]:
    """Turn a failed allocation into the option that mends it."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        words = ("out of memory", "can't allocate memory", "not enough memory")  # as each device says it
        if not isinstance(error, MemoryError) and not any(word in str(error) for word in words):
            raise
        raise UserError(
            f"Out of memory with a batch of {batch_size:,}.\n"
            f"Use --batch-size {max(batch_size // 2, 2)}, or smaller pictures with --set size=N."
        ) from error
