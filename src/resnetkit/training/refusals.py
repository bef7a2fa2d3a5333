"""Mistakes in the settings that can be found before the pictures are read, so that nobody waits for them."""

import re
from collections.abc import Iterable
from pathlib import Path

from torch import nn

from resnetkit.data import Augmentation, DataOptions
from resnetkit.inference.importing.pretrained import repository_of
from resnetkit.models import Architecture, architecture
from resnetkit.support.errors import UserError, no_model, unknown
from resnetkit.support.validation import check_fields, validated
from resnetkit.training.config import OWN_MODULE, Typed, names_in, pick
from resnetkit.training.folders import RunFolder
from resnetkit.training.job import RunSettings
from resnetkit.training.methods import METHODS, has_weights

CHOICES = ("data", "recipe", "model")
_LOOKS_LIKE_A_PATH = re.compile(r"[/\\.]")


def check_typed(typed: Typed, module: nn.Module | None, folder: RunFolder) -> None:
    """Refuse what is wrong under any recipe."""
    for key in CHOICES:
        if not isinstance(typed.get(key, ""), str):
            raise UserError(f"Wrong setting {key} = {typed[key]!r}: it must be text.")
    if typed.get("recipe", "quick") not in METHODS:
        raise unknown("recipe", typed["recipe"], METHODS)
    recipe_kinds = dict.fromkeys(method.kind for method in METHODS.values())
    known = _setting_names(recipe_kinds)
    if stranger := next((key for key in typed if key not in known), None):
        raise unknown("setting", stranger, known, "The config.toml of any run lists them.")
    DataOptions.among(typed)
    for kind in (RunSettings, Architecture, *recipe_kinds):
        check_fields(kind, pick(typed, kind))
    style = {"flip": "none"} if isinstance(typed.get("flip"), bool) else {}
    validated(Augmentation, pick(typed, Augmentation) | style)
    _check_place(typed.get("model", ""), folder)
    _check_model(typed, module)
    if "recipe" in typed:
        check_for_recipe(typed["recipe"], typed, folder)


def check_for_recipe(name: str, typed: Typed, folder: RunFolder) -> None:
    """Refuse what the recipe `name` cannot use."""
    method = METHODS[name]
    known = _setting_names([method.kind])
    if stranger := next((key for key in typed if key not in known), None):
        owner = next(other for other in METHODS if stranger in names_in(METHODS[other].kind))
        raise UserError(f"{stranger} is a setting of the {owner} recipe, and this run's is {name}.")
    model = typed.get("model", method.model)
    _check_place(model, folder)
    if not method.has_start and has_weights(model):
        raise UserError(
            f"The {name} recipe starts from random weights, so --model takes a name such as resnet20.\n"
            f"To start from the weights of {model}, use --recipe finetune."
        )
    if method.has_start and not (has_weights(model) or model.startswith(OWN_MODULE)):
        try:
            repository_of(model)
        except UserError as error:
            raise UserError(f"{error}\nOr train it without pretrained weights: --recipe scratch") from error


def _setting_names(recipe_kinds: Iterable[type]) -> list[str]:
    return [*CHOICES, *names_in(DataOptions, RunSettings, Augmentation, Architecture, *recipe_kinds)]


def _check_place(model: str, folder: RunFolder) -> None:
    """A path goes before a name, so the run would take its own folder for its model."""
    if model and Path(model).resolve() == folder.path.resolve():
        raise UserError(f"{model} names both the model and the new run's folder. Choose another --out.")


def _check_model(typed: Typed, module: nn.Module | None) -> None:
    model = typed.get("model")
    if module is not None:
        if options := pick(typed, Architecture):
            raise UserError(f"{', '.join(options)} can change a named model, but not your own module.")
    elif model is None or has_weights(model):
        return
    elif model.startswith(OWN_MODULE):
        raise UserError(
            f"This run trains your own {model.removeprefix(OWN_MODULE)}, whose code is not stored.\n"
            "In Python, give resnetkit.resume or resnetkit.train the argument model=your_module."
        )
    elif _LOOKS_LIKE_A_PATH.search(model):
        raise no_model(model)
    else:
        architecture(model)
