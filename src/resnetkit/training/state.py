"""Where training stands: what a checkpoint keeps, and what a callback is shown."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from resnetkit.training.optimisation import Optimisation
from resnetkit.training.step import Stepper
from resnetkit.training.stopping import SharedError

Record = dict[str, Any]  # One line of metrics.jsonl.
Validate = Callable[[], Mapping[str, float]]


class Batches(Protocol):
    """This process's share of each batch, as a pure function of the epoch and the step."""

    def __len__(self) -> int:
        """Steps in an epoch."""

    def epoch(self, epoch: int, start: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
        """Inputs and targets, from step `start` to the end of the epoch."""


@dataclass
class State:
    """Rates, data order and random draws all follow from the seed and the step, so they are not here."""

    phase: int = 0  # How many calls of `Trainer.fit` are complete.
    step: int = 0  # Steps taken in the next one.
    epochs_before: float = 0.0  # The length of the complete phases.
    seconds: float = 0.0  # Spent in the loop.
    window: list[float] = field(default_factory=list)  # Sums since the last record; the last counts images.
    records: list[Record] = field(default_factory=list)
    decisions: dict[str, Any] = field(default_factory=dict)
    loss_scaler: dict[str, Any] = field(default_factory=dict)


@dataclass
class Phase:
    """One call of `Trainer.fit`, while it runs."""

    network: nn.Module
    module: nn.Module  # What is called: the network, or something that shares its parameters.
    batches: Batches
    settings: Optimisation
    validate: Validate | None
    state: State
    stepper: Stepper
    step: int  # How many steps have been taken.
    loss: float | None = None  # Of the latest steps. A GPU's is read only now and then, and is None between.
    stopping: bool = False  # Ctrl-C or SIGTERM makes this step the last for now.

    @property
    def steps(self) -> int:
        return self.settings.steps(len(self.batches))

    @property
    def epoch(self) -> float:
        """How many epochs have been trained."""
        return self.step / len(self.batches)

    def has_finite_weights(self) -> bool:
        """The last update may have spoilt the weights, though its loss was still finite."""
        tensors = [*self.network.parameters(), *(b for b in self.network.buffers() if b.is_floating_point())]
        return bool(torch.stack([tensor.sum() for tensor in tensors]).isfinite().all())

    def diverged(self, what: str = "The weights stopped being finite") -> SharedError:
        if self.step == 1:
            cause = "The network gives this before any training, so check its starting weights and depth"
        else:
            cause = f"The rate is probably too high: try --lr {min(self.settings.lr / 10, 0.1):g}"
        cause += ", or --precision float32." if self.stepper.precision == "float16" else "."
        return SharedError(f"{what} at step {self.step:,}. {cause}")
