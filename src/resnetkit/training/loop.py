"""The one training loop, which every recipe and study runs on."""

import math
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from itertools import islice, zip_longest

import numpy as np
import torch
from torch import Tensor, nn

from resnetkit.gpu.switches import exactly
from resnetkit.support.errors import UserError
from resnetkit.support.progress import SILENT, Progress
from resnetkit.tasks import SingleLabel, Task
from resnetkit.training.callbacks import Callback, ProgressBar
from resnetkit.training.checkpoints import Checkpoint
from resnetkit.training.devices import autocast, own_generators, seed_generators
from resnetkit.training.norms import refit_norms, start_training
from resnetkit.training.optimisation import Optimisation
from resnetkit.training.runtime import Runtime
from resnetkit.training.state import Batches, Phase, Record, State, Validate
from resnetkit.training.step import Loss, Stepper
from resnetkit.training.stopping import Stopped, on_signals

STEPS_AHEAD = 50  # A GPU is given so many steps before the host waits to read their loss.
MOST_VALIDATIONS = 20  # In a phase, however many epochs it has.


class Trainer:
    """Trains `network`, or parts of it, in one or more phases. The loss is the task's, unless one is given.

    To resume, make a trainer with the same checkpoint and make the same calls again: finished phases
    return at once, and the open one goes on to the weights that it would have reached unbroken.
    """

    def __init__(
        self,
        network: nn.Module,
        *,
        task: Task | None = None,
        loss: Loss | None = None,
        seed: int = 0,
        runtime: Runtime | None = None,
        checkpoint: Checkpoint | None = None,
        callbacks: Sequence[Callback] = (),
        progress: Progress = SILENT,
    ) -> None:
        self.network, self.task, self.loss, self.seed = network, task or SingleLabel(), loss, seed
        self.runtime, self.checkpoint, self.progress = runtime or Runtime(), checkpoint, progress
        self.processes = self.runtime.processes
        self.callbacks = [*callbacks, checkpoint] if checkpoint else [*callbacks]
        self._saved = self.processes.share(checkpoint.read) if checkpoint else None
        self.state = self._saved.state if self._saved else State()
        self._phases, self._clock = 0, 0.0

    def decide[T](self, name: str, choose: Callable[[], T]) -> T:
        """The JSON value that `choose` first gave: the same after resuming, and in every process."""
        if name not in self.state.decisions:
            self.state.decisions[name] = self.processes.share(choose)
        return self.state.decisions[name]

    def restore(self) -> None:
        """Give the network the checkpoint's weights now, for work that comes before the first phase."""
        self._load_weights()
        if self._saved and not (self.state.phase or self.state.step):  # That work may change them.
            self._saved.weights = {}

    def fit(
        self,
        module: nn.Module,
        batches: Batches,
        settings: Optimisation,
        *,
        validate: Validate | None = None,
        description: str = "Training",
    ) -> list[Record]:
        """Train `module`, which is the network or shares parameters with it. Returns this phase's records.

        `validate` is called in evaluation mode at the ends of epochs, and its scores join the record.
        The module is left in evaluation mode.
        """
        number, self._phases = self._phases, self._phases + 1
        self._load_weights()
        if number == self.state.phase:
            stepper = self._stepper(module, settings)
            phase = Phase(
                self.network, module, batches, settings, validate, self.state, stepper, self.state.step
            )
            signals: list[int] = []
            self._saved, self._clock = None, time.monotonic()
            with (
                exactly(stepper.device),
                own_generators(stepper.device),
                on_signals(signals.append),
                torch.enable_grad(),
                self.progress.task(description, phase.steps * settings.batch_size, "images") as advance,
            ):
                bar = ProgressBar(self.progress, advance)
                callbacks = [*self.callbacks, bar] if self.processes.leads else []
                self._train(phase, callbacks, signals)
                self._finish(phase, callbacks)
            if signals:
                raise Stopped(number=signals[0])
        module.eval()
        return [record for record in self.state.records if record["phase"] == number]

    def _stepper(self, module: nn.Module, settings: Optimisation) -> Stepper:
        runtime = self.runtime
        stepper = Stepper(
            self.processes.wrap(module, skips_parameters=not runtime.static),
            settings,
            self.loss or self.task.loss(settings.label_smoothing),
            self.task.batch_metrics,
            runtime.precision,
            runtime.replays,
        )
        if self._saved and self.state.step:
            stepper.restore(self._saved.optimiser, self.state.loss_scaler)
        return stepper

    def _train(self, phase: Phase, callbacks: Sequence[Callback], signals: Sequence[int]) -> None:
        settings, stepper, processes = phase.settings, phase.stepper, self.processes
        first_seed = int(np.random.SeedSequence([self.seed, self.state.phase]).generate_state(1)[0])
        steps_ahead = 1 if stepper.device.type == "cpu" else STEPS_AHEAD
        validate_every = math.ceil(settings.epochs / MOST_VALIDATIONS)
        start_training(phase.module)
        for callback in callbacks:
            callback.on_start(phase)
        with closing(_endless(phase.batches, phase.step)) as stream:
            for inputs, targets in islice(stream, phase.steps - phase.step):
                seed_generators(stepper.device, first_seed + phase.step * processes.size + processes.rank)
                at = phase.step, phase.steps
                stepper.step(inputs, targets, settings.lr_scale(*at), settings.image_scale(*at))
                self.state.step = phase.step = phase.step + 1
                phase.loss = None

                last, in_epoch = phase.step == phase.steps, phase.step % len(phase.batches)
                recording = in_epoch == 0 or (settings.log_every and in_epoch % settings.log_every == 0)
                if last or recording or phase.step % steps_ahead == 0:
                    phase.stopping = self._read_scores(phase, signals) and not last
                if recording and not last:
                    self._record(phase, callbacks, validating=phase.epoch % validate_every == 0)
                for callback in callbacks:
                    callback.on_step(phase)
                if phase.stopping:
                    saved = ", and saved" if self.checkpoint else ""
                    number = max(processes.gather(max(signals, default=0)))
                    raise Stopped(f"Stopped at step {phase.step:,} of {phase.steps:,}{saved}.", number)

    def _read_scores(self, phase: Phase, signals: Sequence[int]) -> bool:
        """Add up the latest steps of all processes. Returns whether any of them was asked to stop."""
        *sums, stopping = self.processes.total([*phase.stepper.take_sums(), len(signals)])
        phase.loss = sums[0] / sums[-1]
        if not math.isfinite(phase.loss):
            raise phase.diverged(f"The loss became {phase.loss}")
        self.state.window = [a + b for a, b in zip_longest(self.state.window, sums, fillvalue=0.0)]
        self._add_seconds()
        return stopping > 0

    def _finish(self, phase: Phase, callbacks: Sequence[Callback]) -> None:
        """Refit batch norm before the last validation, so that the last record is of the final model."""
        state, settings, device = self.state, phase.settings, phase.stepper.device
        if settings.refit_images:
            count = math.ceil(settings.refit_images / settings.batch_size)
            unseen = islice(phase.batches.epoch(math.ceil(phase.epoch)), count)
            with autocast(device, self.runtime.precision):
                refit_norms(phase.module, (inputs.to(device) for inputs, _ in unseen), self.processes)
        if self.processes.total([not phase.has_finite_weights()])[0]:
            raise phase.diverged()
        self._record(phase, callbacks, validating=True)
        state.phase, state.step, state.epochs_before = state.phase + 1, 0, state.epochs_before + phase.epoch
        for callback in callbacks:
            callback.on_end(phase)

    def _record(self, phase: Phase, callbacks: Sequence[Callback], validating: bool) -> None:
        state, settings = self.state, phase.settings
        (*sums, images), state.window = state.window, []
        epoch = state.epochs_before + phase.epoch
        record: Record = {"phase": state.phase, "step": phase.step, "epoch": epoch}
        record |= {name: total / images for name, total in zip(phase.stepper.names, sums, strict=True)}
        record["lr"] = settings.lr * settings.lr_scale(phase.step - 1, phase.steps)
        if validating and phase.validate:
            phase.module.eval()
            with torch.no_grad():
                record |= self.processes.share(phase.validate)
        self._add_seconds()
        record["seconds"] = round(state.seconds, 3)
        state.records.append(record)
        for callback in callbacks:
            callback.on_record(phase, record)
            if phase.epoch % 1 == 0 or phase.step == phase.steps:
                callback.on_epoch(phase, record)
        start_training(phase.module)  # A callback may have scored the network too.

    def _add_seconds(self) -> None:
        before, self._clock = self._clock, time.monotonic()
        self.state.seconds += self._clock - before

    def _load_weights(self) -> None:
        """Before each phase up to the open one, since the code between phases may set weights too."""
        between_phases = self.state.step == 0 and 0 < self.state.phase < self._phases
        if self._saved is None or not self._saved.weights or between_phases:
            return
        try:
            self.network.load_state_dict(self._saved.weights)
        except RuntimeError as error:
            cause = str(error).splitlines()[1].strip()
            raise UserError(f"The checkpoint is of another network: {cause}") from error


def _endless(batches: Batches, step: int) -> Generator[tuple[Tensor, Tensor]]:
    """Every batch from `step` on."""
    epoch, start = divmod(step, len(batches))
    while True:
        yield from batches.epoch(epoch, start)
        epoch, start = epoch + 1, 0
