"""Several processes, as `torchrun` starts them."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import timedelta
from typing import Any
from weakref import WeakSet

import torch
import torch.distributed as dist
from torch import Tensor, nn

from resnetkit.support.errors import UserError, first_line
from resnetkit.training.processes import ProcessGroup
from resnetkit.training.stopping import LostContact, SharedError

# One process may decode a large data set, or score one, while the others wait. A dead one is noticed at once.
PATIENCE = timedelta(hours=6)
ROLL_CALL = timedelta(seconds=5)


class Distributed(ProcessGroup):
    def __init__(self) -> None:
        super().__init__(dist.get_rank(), dist.get_world_size(), int(os.environ.get("LOCAL_RANK", "0")))
        # Parts of PyTorch keep the default group for ever, so we could not end its threads.
        self._group: Any = dist.new_group(timeout=PATIENCE)
        self._wrappers: WeakSet[nn.Module] = WeakSet()

    def total(self, numbers: Sequence[float]) -> list[float]:
        sums = torch.tensor(numbers, dtype=torch.float64)
        dist.all_reduce(sums, group=self._group)
        return sums.tolist()

    def gather[T](self, value: T) -> list[T]:
        values = [value] * self.size
        dist.all_gather_object(values, value, group=self._group)
        return values

    def share[T](self, work: Callable[[], T]) -> T:
        outcome: list[Any] = [None, None]
        cause = None
        if self.leads:
            try:
                outcome[0] = work()
            except UserError as error:
                outcome[1], cause = str(error), error.__cause__
        dist.broadcast_object_list(outcome, group=self._group)
        if outcome[1] is not None:
            raise SharedError(outcome[1]) from cause
        return outcome[0]

    def average(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:
            dist.all_reduce(tensor, group=self._group)
            tensor /= self.size

    def wrap(self, module: nn.Module, *, skips_parameters: bool = False) -> nn.Module:
        spread = nn.parallel.DistributedDataParallel(
            module, process_group=self._group, find_unused_parameters=skips_parameters
        )
        self._wrappers.add(spread)
        return spread

    def close(self) -> None:
        """End Gloo's threads now. They take the GIL after each operation, which goes wrong at any later time.

        A process that is exiting aborts, and a wrapper that frees the group holds the GIL, and so hangs.
        """
        for spread in list(self._wrappers):  # A traceback or a cycle may still hold one.
            vars(spread).clear()
        dist.destroy_process_group(self._group)
        del self._group

    @contextmanager
    def in_contact(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            # Gloo's errors have no class of their own. If all meet here, they all failed for another reason.
            try:
                dist.monitored_barrier(self._group, ROLL_CALL)
            except RuntimeError:
                cause = first_line(error)[:200]
                raise LostContact(
                    f"A process of this run has failed, or cannot be reached: {cause}"
                ) from error
            raise


@contextmanager
def join_group() -> Iterator[ProcessGroup]:
    ours = not dist.is_initialized()
    if ours:
        # Tensors on a GPU go by NCCL. Those on the host go by Gloo, so that they never wait for the GPU.
        with_gpus = torch.cuda.is_available() and dist.is_nccl_available()
        dist.init_process_group("cpu:gloo,cuda:nccl" if with_gpus else "gloo", timeout=PATIENCE)
    try:
        with closing(Distributed()) as group, group.in_contact():
            yield group
    finally:
        if ours:
            dist.destroy_process_group()
