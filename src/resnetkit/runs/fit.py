"""Fit: carry out the recipe, from its start or from the run's checkpoint."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

import torch

from resnetkit.data import Dataset
from resnetkit.gpu.switches import exactly
from resnetkit.inference import Classifier
from resnetkit.recipes.base import HeldOut
from resnetkit.runs.config import RunConfig
from resnetkit.runs.config_file import write_config
from resnetkit.runs.folder import RunFolder
from resnetkit.runs.identity import Identity, describe_machine
from resnetkit.runs.logs import MetricsFile, TensorBoard
from resnetkit.runs.notes import Notes
from resnetkit.runs.overrides import flatten
from resnetkit.runs.scoring import with_fingerprints
from resnetkit.support.threads import keep_torch_to_quota
from resnetkit.tasks import class_weights, task_for
from resnetkit.training.callbacks import Callback
from resnetkit.training.checkpoints import Checkpoint, Saved
from resnetkit.training.devices import own_generators, seed_generators
from resnetkit.training.loop import Trainer
from resnetkit.training.memory import memory_advice
from resnetkit.training.processes import ProcessGroup
from resnetkit.training.runtime import Runtime
from resnetkit.training.state import Record
from resnetkit.training.step import Loss

DECIDE_THE_WEIGHTS = ("seed", "loss", "class_weights", "folds", "recipe", "augmentation", "model")


@dataclass(frozen=True)
class Fitted:
    classifier: Classifier
    records: list[Record]
    earlier_seconds: float  # Of training, before this process began.
    held_out: HeldOut = field(default_factory=list)


def fit(
    config: RunConfig,
    dataset: Dataset,
    folder: RunFolder,
    device: torch.device,
    processes: ProcessGroup,
    notes: Notes,
    loss: Loss | None = None,
    callbacks: Sequence[Callback] = (),
) -> Fitted:
    recipe, task = config.recipe, task_for(dataset.task, dataset.train.labels)
    weights = class_weights(config.class_weights, dataset.classes)
    static = config.model.module is None and loss is None
    runtime = Runtime(device, config.precision, config.accelerate, processes, static)
    logs = [MetricsFile(folder), *([TensorBoard(folder.path / "tensorboard")] if config.log else [])]

    keep_torch_to_quota()
    with exactly(device), own_generators(device), memory_advice(recipe.batch_size, device):
        seed_generators(device, config.seed)
        classifier = recipe.start(config.model, dataset, task, runtime, notes)
        classifier.scorer.may_accelerate = config.accelerate
        trainer = Trainer(
            classifier.network,
            task=task,
            loss=loss or task.loss(recipe.label_smoothing, weights),
            seed=config.seed,
            runtime=runtime,
            checkpoint=Checkpoint(folder.checkpoint, config.checkpoint_seconds),
            callbacks=[*logs, *callbacks],
            progress=notes,
        )
        _take_up(trainer, config, dataset, folder, notes)
        earlier_seconds = trainer.state.seconds
        held_out = recipe.fit(
            classifier, dataset, trainer, lambda early: with_fingerprints(early, dataset).save(folder.model)
        )
    return Fitted(classifier, trainer.state.records, earlier_seconds, held_out)


def _take_up(trainer: Trainer, config: RunConfig, dataset: Dataset, folder: RunFolder, notes: Notes) -> None:
    """Check that a checkpoint is of this run, or write the first. From here on the run's folder is kept."""
    state, tables = trainer.state, config.tables()
    settings = flatten((key, tables.get(key, "")) for key in DECIDE_THE_WEIGHTS)
    machine = trainer.processes.share(lambda: describe_machine(trainer.runtime))
    now = Identity(dataset.digest, settings, machine)
    if before := state.decisions.get("run"):
        if changes := now.check_continues(Identity(**before), folder.config):
            notes.note(f"The weights will differ from an unbroken run's, since {changes}.")
        notes.kept += [note for note in state.decisions.get("notes", []) if note not in notes.kept]
        which = f" of phase {state.phase + 1}" if state.phase else ""
        notes.log(f"Resuming from step {state.step:,}{which}.")
    state.decisions |= {"run": asdict(now), "notes": notes.kept}

    def write() -> None:
        write_config(folder.config, tables)
        folder.write_metrics(state.records)
        if not before:  # A named model's first weights follow from the seed, and a module's do not.
            weights = {} if config.model.module is None else trainer.network.state_dict()
            Checkpoint(folder.checkpoint).write(Saved(state, weights, {}))

    trainer.processes.share(write)
