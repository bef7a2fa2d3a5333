"""What hears of training as it goes."""

import math

from resnetkit.support.progress import Advance, Progress
from resnetkit.training.state import Phase, Record

RECENT_IMAGES = 2000  # The loss on screen is smoothed over so many, unless an epoch has fewer.


class Callback:
    """Override the events that you want. Of several processes, only the first one calls them.

    `phase` has the `network` and its `settings`, `step` of `steps`, `epoch`, and the latest `loss`.
    A `record` is a line of metrics.jsonl.
    """

    def on_start(self, phase: Phase) -> None:
        """Training begins, or resumes."""

    def on_step(self, phase: Phase) -> None:
        """The weights have been updated."""

    def on_record(self, phase: Phase, record: Record) -> None:
        """An epoch has ended, or `log_every` steps within one."""

    def on_epoch(self, phase: Phase, record: Record) -> None:
        """An epoch has ended, or the last part of one."""

    def on_end(self, phase: Phase) -> None:
        """The network has its final weights."""


class ProgressBar(Callback):
    """Advances a task of `progress` that counts images."""

    def __init__(self, progress: Progress, advance: Advance) -> None:
        self.progress, self.advance = progress, advance
        self.first_step, self.loss = 0, 0.0

    def on_start(self, phase: Phase) -> None:
        self.first_step = self.last_read = phase.step
        self.advance(phase.step * phase.settings.batch_size)

    def on_step(self, phase: Phase) -> None:
        settings = phase.settings
        if phase.loss is not None:
            memory = min(RECENT_IMAGES / settings.batch_size, len(phase.batches))
            weight = min(1, (phase.step - self.last_read) / memory) if self.loss else 1
            self.loss, self.last_read = self.loss + weight * (phase.loss - self.loss), phase.step
        if settings.epochs % 1:
            status = f"epoch {settings.epochs * phase.step / phase.steps:.2f}"
        else:
            status = f"epoch {math.ceil(phase.epoch)}"
        status += f"/{settings.epochs:g}" + (f", loss {self.loss:.3f}" if self.loss else "")
        so_far = settings.pixel_scale(self.first_step, phase.step, phase.steps)
        to_come = settings.pixel_scale(phase.step, phase.steps, phase.steps)
        self.advance(settings.batch_size, status, to_come / so_far)

    def on_record(self, phase: Phase, record: Record) -> None:
        epoch, batch = divmod(phase.step - 1, len(phase.batches))
        every = phase.settings.log_every
        if phase.settings.print_loss and every and (batch + 1) % every == 0:
            self.progress.log(f"Epoch {epoch + 1}, batch {batch + 1:,}: mean loss {record['loss']:.3f}")
