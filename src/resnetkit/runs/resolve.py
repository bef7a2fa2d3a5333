"""Resolve: from what the user asked for and what the data is like, to the value of every setting."""

from dataclasses import asdict, replace
from typing import Any

import torch
from torch import nn

from resnetkit.data import Augmentation, DataOptions, Dataset, decide_mirror
from resnetkit.models import Architecture
from resnetkit.recipes import recipe_named
from resnetkit.recipes.base import Recipe
from resnetkit.recipes.model_choice import ModelChoice
from resnetkit.recipes.sampling import holdout_for
from resnetkit.runs.config import RunConfig, RunOptions
from resnetkit.runs.overrides import Overrides
from resnetkit.support.errors import UserError
from resnetkit.support.progress import Progress
from resnetkit.support.text import counted
from resnetkit.support.validation import validated
from resnetkit.tasks import task_for, task_named
from resnetkit.training.devices import default_precision
from resnetkit.training.processes import ProcessGroup
from resnetkit.training.stopping import SharedError

FOLLOW_THE_DATA = (
    *("task", "in_channels", "size", "image_scales", "epochs", "batch_size", "balance"),
    *("flip", "translate", "min_area"),
)


def resolve(
    overrides: Overrides,
    recipe_name: str,
    dataset: Dataset,
    module: nn.Module | None,
    device: torch.device,
    processes: ProcessGroup,
    progress: Progress,
    resuming: bool,
) -> tuple[RunConfig, Dataset]:
    """The run's settings, and its data with the validation pictures that they hold out."""
    kind = recipe_named(recipe_name)
    model = _model(kind, overrides, dataset, module, progress)
    with progress.task("Choosing settings"):
        recipe = processes.share(lambda: _recipe(kind, overrides, dataset, model, progress, resuming))

    dataset = recipe.hold_out(dataset, progress)
    if len(set(processes.gather(dataset.digest))) > 1:
        raise SharedError("The processes see different data. Give every machine the same files.")
    if len(set(processes.gather(device.type))) > 1:
        raise SharedError("Only some of the processes have a GPU that works. Use --device cpu, or fewer.")
    sizes = ", ".join(f"{len(split):,} {split.name}" for split in dataset.splits.values())
    outputs = counted(len(dataset.classes), *task_named(dataset.task).nouns)
    progress.note(f"Data: {outputs}. Pictures: {sizes}.")
    if recipe.batch_size > len(dataset.train):
        recipe = replace(recipe, batch_size=len(dataset.train))
        progress.note(f"The batch size is {recipe.batch_size}, since there are no more training pictures.")

    config = RunConfig(
        **vars(_options(kind, overrides, model, device)),
        data=overrides.text("data"),
        data_options=replace(DataOptions.among(overrides.values), task=dataset.task),
        recipe_name=recipe_name,
        recipe=recipe,
        model=model,
    )
    _check_recall(config, dataset)
    return replace(config, from_data=_from_data(config, overrides)), dataset


def _from_data(config: RunConfig, overrides: Overrides) -> dict[str, Any]:
    """The settings that followed from the data, in this run or in the one whose config it was given."""
    values, before = Overrides.of(config.tables()).values, config.from_data
    known = (key for key in FOLLOW_THE_DATA if key in values)
    chosen = (key for key in known if key not in overrides.values or before.get(key) == values[key])
    return {"data": config.data or "", **{key: values[key] for key in chosen}}


def _check_recall(config: RunConfig, dataset: Dataset) -> None:
    """Refuse now what would fail only after training."""
    task_for(dataset.task, dataset.train.labels).check_recall(config.recall, dataset.classes)
    validation = dataset.splits.get("validation") if config.recipe.calibrate else None
    for name in config.recall:
        if validation is None or not validation.counts()[dataset.classes.index(name)]:
            raise UserError(
                f"A recall for {name} needs validation pictures of it, and calibrate = true.\n"
                "Add some, or hold out more with --set holdout=0.3."
            )


def _model(
    kind: type[Recipe], overrides: Overrides, dataset: Dataset, module: nn.Module | None, progress: Progress
) -> ModelChoice:
    name = overrides.text("model") or kind.default_model
    if module is not None:
        return ModelChoice(name, module=module)
    changes = overrides.fields_of(Architecture)
    facts = {"num_classes": len(dataset.classes), "in_channels": dataset.preprocessing.channels}
    for key, value in facts.items():
        if changes.setdefault(key, value) != value:
            raise UserError(f"The data decides {key}, and makes it {value}.")
    return kind.choose_model(name, changes, dataset, progress)


def _recipe(
    kind: type[Recipe],
    overrides: Overrides,
    dataset: Dataset,
    model: ModelChoice,
    progress: Progress,
    resuming: bool,
) -> Recipe:
    """The recipe's defaults for this data, under the user's settings."""
    defaults = kind.defaults(dataset, model).for_task(dataset.task)
    if not defaults.calibrate and (dataset.task != "single-label" or overrides.values.get("recall")):
        defaults = replace(defaults, calibrate=True, **holdout_for(dataset))  # For thresholds and intervals.
    augmentation = asdict(defaults.augmentation) | overrides.fields_of(Augmentation)
    if "flip" in overrides.values or not kind.published:
        wanted = overrides.values.get("flip")
        augmentation["flip"] = _flip(dataset, defaults.augmentation.flip, wanted, progress)
    recipe = defaults.changed(**overrides.fields_of(kind), augmentation=validated(Augmentation, augmentation))
    if resuming:  # What looks asked for may be the default of the release that began the run.
        return recipe
    usual = defaults.with_optimiser(recipe.optimiser)
    values, usual_values = (vars(one) | vars(one.augmentation) for one in (recipe, usual))
    needs = recipe.unused()
    if dataset.task == "regression":
        needs |= dict.fromkeys(("label_smoothing", "balance"), "classes or labels")
    if "loss" in overrides.values:
        needs["label_smoothing"] = "the task's own loss"
    for key, need in needs.items():
        if key in overrides.values and values[key] != usual_values[key]:
            raise UserError(f"The setting {key} would have no effect: it needs {need}.")
    if "validation" in dataset.splits and recipe.holdout != defaults.holdout:
        progress.note("holdout is not used, since the data has a validation split of its own.")
    return recipe


def _flip(dataset: Dataset, style: str, wanted: Any, progress: Progress) -> Any:
    """How to mirror: in the recipe's `style`, unless the user or the pictures say otherwise."""
    if wanted is None:
        mirror = decide_mirror(dataset.train)
        state, option = ("on", "--no-flip") if mirror.flip else ("off", "--flip")
        progress.note(f"Mirroring is {state}, since {mirror.reason}. {option} overrides that.")
        wanted = mirror.flip
    if wanted is True:
        return "random" if style == "none" else style
    return "none" if wanted is False else wanted


def _options(
    kind: type[Recipe], overrides: Overrides, model: ModelChoice, device: torch.device
) -> RunOptions:
    options = validated(RunOptions, overrides.fields_of(RunOptions))
    on_kernels = device.type == "cpu" and options.accelerate
    if "precision" not in overrides.values and not kind.published:
        int16 = kind.int16 and on_kernels and model.module is None
        options = replace(options, precision=default_precision(device, int16))
    if options.precision == "int16" and not on_kernels:
        raise UserError("Only the CPU kernels multiply in int16. Use --precision float32 without them.")
    if options.loss and options.class_weights:
        raise UserError("class_weights go into the task's own loss. Put them into yours instead.")
    return replace(options, device=str(device) if ":" in options.device else device.type)
