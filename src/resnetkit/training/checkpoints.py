"""All that a run must remember to go on exactly, and the file that keeps it."""

import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from torch import Tensor

from resnetkit.support.errors import UserError
from resnetkit.support.tensor_files import read_tensors, write_tensors

FORMAT = 1
SHORTEST_WAIT, LONGEST_WAIT = 2.0, 120.0  # seconds
Record = dict[str, Any]


@dataclass
class State:
    """Where a run stands. Rates, data order and random draws all follow from the seed and the step."""

    phase: int = 0  # how many calls of `Trainer.fit` are complete
    step: int = 0  # steps taken in the next one
    epochs_before: float = 0.0  # the length of the complete phases
    seconds: float = 0.0  # spent in the loop
    window: list[float] = field(default_factory=lambda: [0.0, 0, 0])  # unrecorded loss, right answers, images
    records: list[Record] = field(default_factory=list)
    decisions: dict[str, Any] = field(default_factory=dict)
    loss_scaler: dict[str, Any] = field(default_factory=dict)


@dataclass
class Saved:
    state: State
    weights: dict[str, Tensor]
    optimiser: dict[str, Tensor]


class Checkpoint:
    """A place for the latest state of a run, which is due to be saved every `seconds`.

    "auto" saves as often as it can for 1% of the time taken, within limits.
    """

    def __init__(self, path: Path, seconds: float | Literal["auto"] = "auto") -> None:
        self.path, self.seconds = path, seconds
        self._written, self._cost = time.monotonic(), 0.0

    def due(self) -> bool:
        cheap = min(max(100 * self._cost, SHORTEST_WAIT), LONGEST_WAIT)
        return time.monotonic() - self._written >= (cheap if self.seconds == "auto" else self.seconds)

    def write(self, saved: Saved) -> None:
        started = time.monotonic()
        tensors = {f"weights/{name}": tensor for name, tensor in saved.weights.items()}
        tensors |= {f"optimiser/{name}": tensor for name, tensor in saved.optimiser.items()}
        write_tensors(self.path, "checkpoint", FORMAT, asdict(saved.state), tensors)
        self._written = time.monotonic()
        self._cost = self._written - started

    def read(self) -> Saved | None:
        """What was last written, if anything was."""
        if not self.path.exists():
            return None
        try:
            header, tensors = read_tensors(self.path, "checkpoint", FORMAT)
        except UserError as error:
            raise UserError(f"{error}\nDelete it to resume from the start.") from error
        parts: dict[str, dict[str, Tensor]] = {"weights": {}, "optimiser": {}}
        for key, tensor in tensors.items():
            part, _, name = key.partition("/")
            parts[part][name] = tensor
        return Saved(State(**header), **parts)
