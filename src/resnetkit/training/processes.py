"""The processes that share a run. This is the case of one, which `distributed.py` extends to many."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(frozen=True)
class ProcessGroup:
    """This process among those of the run. The leader alone writes files and prints."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def total(self, numbers: Sequence[float]) -> list[float]:
        """Each number summed over the processes."""
        return list(numbers)

    def gather[T](self, value: T) -> list[T]:
        """Every process's value, by rank."""
        return [value]

    def share[T](self, work: Callable[[], T]) -> T:
        """The leader does `work`, and every process gets its result, or its `UserError`."""
        return work()

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its mean over the processes."""

    def wrap(self, module: nn.Module, *, skips_parameters: bool = False) -> nn.Module:
        """`module`, with its gradients averaged over the processes."""
        return module

    def in_contact(self) -> AbstractContextManager[None]:
        """A block in which the death of another process raises `LostContact`."""
        return nullcontext()


ALONE = ProcessGroup()


def is_distributed() -> bool:
    """Whether `torchrun` started this process along with others."""
    return os.environ.get("WORLD_SIZE", "1") != "1"


def is_leader() -> bool:
    """Whether this process will lead, or has led, the run that it was started for."""
    return not is_distributed() or os.environ.get("RANK", "0") == "0"
