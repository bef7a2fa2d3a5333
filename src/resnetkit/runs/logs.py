"""The callbacks that write a run's records down."""

from pathlib import Path

from resnetkit.runs.folder import RunFolder
from resnetkit.support.errors import import_extra
from resnetkit.training.callbacks import Callback
from resnetkit.training.state import Phase, Record


class MetricsFile(Callback):
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder

    def on_record(self, phase: Phase, record: Record) -> None:
        self.folder.add_metric(record)


class TensorBoard(Callback):
    """Writes each record's numbers for `tensorboard --logdir`, against the steps of all phases."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.library = import_extra("torch.utils.tensorboard", "tensorboard", "--log tensorboard")

    def on_start(self, phase: Phase) -> None:
        self.steps_before = round(phase.state.epochs_before * len(phase.batches))
        # A killed run logged steps that it will now take again.
        self.writer = self.library.SummaryWriter(self.folder, purge_step=self.steps_before + phase.step + 1)

    def on_record(self, phase: Phase, record: Record) -> None:
        for name in record.keys() - {"phase", "step"}:
            self.writer.add_scalar(name, record[name], self.steps_before + phase.step)
        self.writer.flush()

    def on_end(self, phase: Phase) -> None:
        self.writer.close()
