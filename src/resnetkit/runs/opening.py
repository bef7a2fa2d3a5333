"""Open: read the data, and choose the recipe and the device."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from resnetkit.data import DataOptions, Dataset, open_dataset
from resnetkit.data.images.preprocessing import is_small
from resnetkit.gpu.startup import warming_up
from resnetkit.recipes import recipe_named
from resnetkit.recipes.base import Size
from resnetkit.recipes.model_choice import has_weights
from resnetkit.runs.checks import check_for_recipe, check_overrides
from resnetkit.runs.label_tables import corrected
from resnetkit.runs.notes import Notes
from resnetkit.runs.overrides import Overrides
from resnetkit.support.text import sides
from resnetkit.support.validation import validated
from resnetkit.training import devices
from resnetkit.training.processes import ProcessGroup

NORMS = nn.BatchNorm2d, nn.GroupNorm, nn.LayerNorm


@dataclass(frozen=True)
class Sized:
    """The one setting of a recipe that reading the data needs, so that photos are decoded once."""

    size: Size | None = None


def open_run(
    overrides: Overrides,
    data: Any,
    module: nn.Module | None,
    folder: Path,
    processes: ProcessGroup,
    notes: Notes,
) -> tuple[Dataset, str, torch.device]:
    """The data, the recipe's name, and the device, which starts up while the data is read.

    `data` is None unless it came from Python.
    """
    processes.share(lambda: check_overrides(overrides, module, folder))
    wanted = overrides.text("device") or "auto"
    with warming_up(lambda: devices.choose_device(wanted, notes, processes.local_rank)) as chosen:
        if wanted != "auto":
            chosen.result()  # A wrong device is refused before the data is read.
        dataset, recipe = _open_data(overrides.text("data") or data, overrides, module, folder, notes)
    return dataset, recipe, chosen.result()


def _open_data(
    source: Any, overrides: Overrides, module: nn.Module | None, folder: Path, notes: Notes
) -> tuple[Dataset, str]:
    """The task and the recipe are said, and checked, before the pictures are decoded."""

    def announce(size: tuple[int, int], task: str, reason: str) -> None:
        name, why = choose_recipe(size, overrides, module)
        if overrides.values.get("from_data", {}).get("task") == task:  # Only a stored config asked for it.
            reason = "the labels were read so before"
        notes.open(f"Task: {task}, since {reason}. Recipe: {name}{why}.")
        check_for_recipe(name, overrides, folder)

    size, options = validated(Sized, overrides.fields_of(Sized)).size, DataOptions.among(overrides.values)
    dataset = open_dataset(source, progress=notes, size=size, on_listed=announce, options=options)
    in_colour = _takes_colour(module) if module is not None else overrides.values.get("in_channels") == 3
    if in_colour and dataset.preprocessing.channels == 1:
        dataset = dataset.in_colour()
    dataset = corrected(dataset, overrides.values.get("corrections", ()), notes)
    name, _ = choose_recipe(dataset.size, overrides, module)
    return dataset.for_training(notes, keep_all=recipe_named(name).published), name


def _takes_colour(module: nn.Module) -> bool:
    """Whether a user's own module needs grey pictures as RGB. One without a convolution is taken to."""
    return next((layer.in_channels for layer in module.modules() if isinstance(layer, nn.Conv2d)), 3) != 1


def choose_recipe(size: tuple[int, int], overrides: Overrides, module: nn.Module | None) -> tuple[str, str]:
    """The recipe's name, and why if the user gave none."""
    if name := overrides.text("recipe"):
        return name, ""
    if has_weights(model := overrides.text("model") or ""):
        return "finetune", f", since {model} has weights to start from"
    if is_small(size):
        return "quick", f", the default for small images (these are {sides(size)})"
    if module is None:
        return "finetune", f", the default for photos (these are about {sides(size)})"
    # The biases of a normalisation layer are zero until it is trained.
    if any(
        isinstance(layer, NORMS) and layer.bias is not None and layer.bias.any() for layer in module.modules()
    ):
        return "finetune", ", since your module has been trained before"
    return "scratch", ", since your module shows no sign of training (if it is pretrained, name finetune)"
