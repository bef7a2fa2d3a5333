"""The recipes by name, and which of them a run gets."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from resnetkit.data import Dataset
from resnetkit.data.images.preprocessing import is_small
from resnetkit.inference import Classifier
from resnetkit.support.text import sides
from resnetkit.training import recipes
from resnetkit.training.config import OWN_MODULE, Typed
from resnetkit.training.finetune import Finetune, describe_start, finetune, run_finetune
from resnetkit.training.from_scratch import describe_model, train_from_scratch
from resnetkit.training.job import Job
from resnetkit.training.recipes import Recipe


@dataclass(frozen=True)
class Method:
    """A recipe by name: its defaults, its model, and the function that carries it out."""

    defaults: Callable[[Dataset, Typed], Recipe]
    model: str
    model_options: Callable[[Dataset], Typed] = lambda dataset: {}  # for that model only
    published: bool = False  # float32, every picture and its own flips, whatever the data and the device
    int16: bool = False  # whether it has been seen to lose no accuracy in int16
    has_start: bool = False  # its model is trained weights, and not only a network
    kind: type[Recipe] = Recipe
    describe: Callable[[Dataset, str, Typed, Typed], dict[str, Any]] = describe_model
    run: Callable[[Job], Classifier] = train_from_scratch


METHODS = {
    "quick": Method(recipes.quick, "resnet-quick", recipes.quick_model, int16=True),
    "accurate": Method(recipes.accurate, "resnet-quick", lambda _: {"widths": (64, 160, 256)}),
    "finetune": Method(
        finetune, "resnet50", has_start=True, kind=Finetune, describe=describe_start, run=run_finetune
    ),
    "scratch": Method(recipes.scratch, "resnet18", lambda _: {"zero_init_residual": True}),
    "tutorial": Method(
        recipes.tutorial, "resnet18", lambda _: {"stem": "imagenet", "init": "default"}, published=True
    ),
    "paper": Method(recipes.paper, "resnet20", published=True),
}


def has_weights(model: str) -> bool:
    """Whether `model` names trained weights, and not only a network."""
    return model.startswith("hf:") or bool(model and Path(model).exists())


def choose_recipe(size: tuple[int, int], typed: Typed) -> tuple[str, str]:
    """The recipe's name, and why if the user gave none."""
    model = typed.get("model", "")
    if "recipe" in typed:
        return typed["recipe"], ""
    if has_weights(model):
        return "finetune", f", since {model} has weights to start from"
    if is_small(size):
        return "quick", f", the default for small images (these are {sides(size)})"
    if model.startswith(OWN_MODULE):
        return "scratch", ", the default for your own module on photos"
    return "finetune", f", the default for photos (these are about {sides(size)})"
