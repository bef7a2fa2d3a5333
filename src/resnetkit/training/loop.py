"""The one training loop, which every recipe and study runs on."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from resnetkit.gpu.switches import exactly
from resnetkit.support.errors import UserError
from resnetkit.support.progress import SILENT, Advance, Progress
from resnetkit.training.checkpoints import Checkpoint, Record, Saved, State
from resnetkit.training.devices import Precision, autocast, own_generators, seed_generators
from resnetkit.training.norms import refit_norms, start_training
from resnetkit.training.optimisation import Optimisation
from resnetkit.training.step import Stepper
from resnetkit.training.stopping import SharedError, Stopped, on_signals
from resnetkit.training.world import ALONE, World

Validate = Callable[[], Mapping[str, float]]

STEPS_AHEAD = 50  # how many steps a GPU is given before the host waits to read their loss
RECENT_IMAGES = 2000  # over which the loss on screen is smoothed, unless an epoch has fewer
MOST_VALIDATIONS = 20  # in a phase, however many epochs it has


class Batches(Protocol):
    """This process's share of each batch, as a pure function of the epoch and the step."""

    def __len__(self) -> int:
        """Steps in an epoch."""

    def epoch(self, epoch: int, start: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
        """Inputs and labels, from step `start` to the end of the epoch."""


@dataclass
class Phase:
    """One call of `Trainer.fit`."""

    module: nn.Module
    batches: Batches
    settings: Optimisation
    stepper: Stepper
    validate: Validate | None
    steps: int
    signals: list[int] = field(default_factory=list)
    clock: float = field(default_factory=time.monotonic)
    recent_loss: float | None = None

    def batches_from(self, step: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Every batch from `step` on, without end."""
        epoch, start = divmod(step, len(self.batches))
        while True:
            yield from self.batches.epoch(epoch, start)
            epoch, start = epoch + 1, 0


class Trainer:
    """Trains `network`, or parts of it, in one or more phases.

    To resume, make a trainer with the same checkpoint and make the same calls again: finished phases
    return at once, and the open one goes on to the weights that it would have reached unbroken.
    """

    def __init__(
        self,
        network: nn.Module,
        *,
        seed: int = 0,
        checkpoint: Checkpoint | None = None,
        progress: Progress = SILENT,
        world: World = ALONE,
        precision: Precision = "float32",
        skips_parameters: bool = False,  # whether a step may leave a trainable parameter unused
        static: bool = False,  # whether every step does the same operations, whatever the data
        on_record: Callable[[Record], None] = lambda record: None,
    ) -> None:
        self.network, self.seed, self.checkpoint = network, seed, checkpoint
        self.progress, self.world, self.precision, self.on_record = progress, world, precision, on_record
        self.skips_parameters, self.static = skips_parameters, static
        self._saved = world.share(checkpoint.read) if checkpoint else None
        self.state = self._saved.state if self._saved else State()
        self._phases = 0

    def decide[T](self, name: str, choose: Callable[[], T]) -> T:
        """The JSON value that `choose` first gave: the same after resuming, and in every process."""
        if name not in self.state.decisions:
            self.state.decisions[name] = self.world.share(choose)
        return self.state.decisions[name]

    def restore(self) -> None:
        """Give the network the checkpoint's weights now, for work that comes before the first phase."""
        self._restore_weights()
        if self._saved and not (self.state.phase or self.state.step):  # that work may change them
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
        self._restore_weights()
        if number == self.state.phase:
            spread = self.world.wrap(module, skips_parameters=self.skips_parameters)
            stepper = Stepper(spread, settings, self.precision, self.static and spread is module)
            if self._saved and self.state.step:
                stepper.restore(self._saved.optimiser, self.state.loss_scaler)
            phase = Phase(module, batches, settings, stepper, validate, settings.steps(len(batches)))
            self._saved = None
            with (
                exactly(stepper.device),
                own_generators(stepper.device),
                on_signals(phase.signals.append),
                torch.enable_grad(),
                self.progress.task(description, phase.steps * settings.batch_size, "images") as advance,
            ):
                self._train(phase, advance)
                self._finish(phase)
            if phase.signals:
                raise Stopped(number=phase.signals[0])
        module.eval()
        return [record for record in self.state.records if record["phase"] == number]

    def _train(self, phase: Phase, advance: Advance) -> None:
        state, settings, stepper = self.state, phase.settings, phase.stepper
        first_seed = int(np.random.SeedSequence([self.seed, state.phase]).generate_state(1)[0])
        steps_ahead = 1 if stepper.device.type == "cpu" else STEPS_AHEAD
        start_training(phase.module)
        first_step = state.step
        advance(first_step * settings.batch_size)
        with closing(phase.batches_from(state.step)) as batches:  # type: ignore[type-var]
            for inputs, labels in islice(batches, phase.steps - state.step):
                seed_generators(stepper.device, first_seed + state.step * self.world.size + self.world.rank)
                at = state.step, phase.steps
                stepper.step(inputs, labels, settings.lr_scale(*at), settings.image_scale(*at))
                state.step += 1
                last = state.step == phase.steps
                recording = last or self._is_recorded(phase)
                if recording or state.step % steps_ahead == 0:
                    stopping, saving = self._read_scores(phase)
                    if not last:
                        self._between_steps(phase, recording, stopping, saving)
                so_far = settings.pixel_scale(first_step, state.step, phase.steps)
                to_come = settings.pixel_scale(state.step, phase.steps, phase.steps)
                advance(settings.batch_size, self._status(phase), to_come / so_far)

    def _is_recorded(self, phase: Phase) -> bool:
        in_epoch, every = self.state.step % len(phase.batches), phase.settings.log_every
        return in_epoch == 0 or (every > 0 and in_epoch % every == 0)

    def _read_scores(self, phase: Phase) -> tuple[bool, bool]:
        """Add up the latest steps of all processes, which also agree here on whether to stop and to save."""
        due = self.world.leads and self.checkpoint is not None and self.checkpoint.due()
        *score, stopping, saving = self.world.total([*phase.stepper.take_score(), len(phase.signals), due])
        loss = score[0] / score[2]
        if not math.isfinite(loss):
            raise self._diverged(phase, f"The loss became {loss}")
        self.state.window = [total + part for total, part in zip(self.state.window, score, strict=True)]
        memory = min(RECENT_IMAGES, len(phase.batches) * phase.settings.batch_size)
        weight = 1.0 if phase.recent_loss is None else min(1.0, score[2] / memory)
        phase.recent_loss = weight * loss + (1 - weight) * (phase.recent_loss or 0.0)
        return stopping > 0, saving > 0

    def _between_steps(self, phase: Phase, recording: bool, stopping: bool, saving: bool) -> None:
        if recording:
            epochs, in_epoch = divmod(self.state.step, len(phase.batches))
            apart = math.ceil(phase.settings.epochs / MOST_VALIDATIONS)
            self._record(phase, validating=in_epoch == 0 and epochs % apart == 0)
        if stopping or saving:
            self._save(phase, phase.stepper.optimiser.state())
        if stopping:
            where = f"at step {self.state.step:,} of {phase.steps:,}"
            number = max(self.world.gather(max(phase.signals, default=0)))
            raise Stopped(f"Stopped {where}{', and saved' if self.checkpoint else ''}.", number)

    def _finish(self, phase: Phase) -> None:
        """Refit batch norm before the last validation, so that the last record is of the final model."""
        state, settings = self.state, phase.settings
        if settings.refit_images:
            count = min(math.ceil(settings.refit_images / settings.batch_size), len(phase.batches))
            after_the_run = math.ceil(phase.steps / len(phase.batches))
            batches, device = islice(phase.batches.epoch(after_the_run), count), phase.stepper.device
            with autocast(device, self.precision):
                refit_norms(phase.module, (inputs.to(device) for inputs, _ in batches), self.world)
        self._check_weights(phase)
        self._record(phase, validating=True)
        state.phase, state.step = state.phase + 1, 0
        state.epochs_before += phase.steps / len(phase.batches)
        self._save(phase, {})

    def _record(self, phase: Phase, validating: bool) -> None:
        state, settings = self.state, phase.settings
        (loss, right, images), state.window = state.window, [0.0, 0, 0]
        record: Record = {
            "phase": state.phase,
            "step": state.step,
            "epoch": state.epochs_before + state.step / len(phase.batches),
            "loss": loss / images,
            "accuracy": right / images,
            "lr": settings.lr * settings.lr_scale(state.step - 1, phase.steps),
        }
        if validating and phase.validate:
            phase.module.eval()
            with torch.no_grad():
                record |= self.world.share(phase.validate)
            start_training(phase.module)
        record["seconds"] = round(self._elapsed(phase), 3)
        state.records.append(record)
        self.on_record(record)
        epoch, batch = divmod(state.step - 1, len(phase.batches))
        if settings.print_loss and settings.log_every and (batch + 1) % settings.log_every == 0:
            self.progress.note(f"Epoch {epoch + 1}, batch {batch + 1:,}: mean loss {record['loss']:.3f}")

    def _elapsed(self, phase: Phase) -> float:
        before, phase.clock = phase.clock, time.monotonic()
        self.state.seconds += phase.clock - before
        return self.state.seconds

    def _status(self, phase: Phase) -> str:
        epoch, epochs = (math.ceil(steps / len(phase.batches)) for steps in (self.state.step, phase.steps))
        return f"epoch {epoch}/{epochs}" + (f", loss {phase.recent_loss:.3f}" if phase.recent_loss else "")

    def _save(self, phase: Phase, optimiser: dict[str, Tensor]) -> None:
        checkpoint = self.checkpoint
        if checkpoint:
            self._check_weights(phase)
            self._elapsed(phase)
            self.state.loss_scaler = phase.stepper.scaler_state()
            self.world.share(
                lambda: checkpoint.write(Saved(self.state, self.network.state_dict(), optimiser))
            )

    def _restore_weights(self) -> None:
        """Before each phase up to the open one, since the code between phases may set weights too."""
        between_phases = self.state.step == 0 and 0 < self.state.phase < self._phases
        if self._saved is None or not self._saved.weights or between_phases:
            return
        try:
            self.network.load_state_dict(self._saved.weights)
        except RuntimeError as error:
            raise UserError(
                f"The checkpoint is of another network: {str(error).splitlines()[1].strip()}"
            ) from error

    def _check_weights(self, phase: Phase) -> None:
        """The last update may have spoilt the weights, though its loss was still finite."""
        tensors = [*self.network.parameters(), *(b for b in self.network.buffers() if b.is_floating_point())]
        spoilt = not torch.stack([tensor.sum() for tensor in tensors]).isfinite().all()
        if self.world.total([spoilt])[0]:
            raise self._diverged(phase, "The weights stopped being finite")

    def _diverged(self, phase: Phase, what: str) -> SharedError:
        if self.state.step == 1:
            cause = "The network gives this before any training, so check its starting weights and depth"
        else:
            cause = f"The rate is probably too high: try --lr {min(phase.settings.lr / 10, 0.1):g}"
        cause += ", or --precision float32." if self.precision == "float16" else "."
        return SharedError(f"{what} at step {self.state.step:,}. {cause}")
