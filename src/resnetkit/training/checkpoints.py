"""All that a run must remember to go on exactly, and the file that keeps it."""

import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from torch import Tensor

from resnetkit.support.errors import UserError
from resnetkit.support.tensor_files import read_tensors, write_tensors
from resnetkit.training.callbacks import Callback
from resnetkit.training.state import Phase, State

FORMAT = 1
SHORTEST_WAIT, LONGEST_WAIT = 2.0, 120.0  # seconds


@dataclass
class Saved:
    state: State
    weights: dict[str, Tensor]
    optimiser: dict[str, Tensor]


class Checkpoint(Callback):
    """Saves the state of training every `seconds`, when it is stopped, and at its end.

    "auto" saves as often as it can for 1% of the time taken, within limits.
    """

    def __init__(self, path: Path, seconds: float | Literal["auto"] = "auto") -> None:
        self.path, self.seconds = path, seconds
        self._written, self._cost = time.monotonic(), 0.0

    def on_step(self, phase: Phase) -> None:
        if phase.loss is None or phase.step == phase.steps or not (phase.stopping or self.due()):
            return
        if not phase.has_finite_weights():
            raise phase.diverged()
        phase.state.loss_scaler = phase.stepper.scaler_state()
        self.write(Saved(phase.state, phase.network.state_dict(), phase.stepper.optimiser.state()))

    def on_end(self, phase: Phase) -> None:
        self.write(Saved(phase.state, phase.network.state_dict(), {}))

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
