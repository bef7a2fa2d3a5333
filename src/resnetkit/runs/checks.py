"""Mistakes in the settings that can be found before the pictures are read, so that nobody waits for them."""

import re
from pathlib import Path

from torch import nn

from resnetkit.data import Augmentation, DataOptions
from resnetkit.models import Architecture, architecture
from resnetkit.recipes import RECIPES, recipe_named
from resnetkit.recipes.model_choice import OWN_MODULE, has_weights
from resnetkit.runs.config import RunOptions
from resnetkit.runs.overrides import Overrides, names_in
from resnetkit.support.errors import UserError, no_model, unknown
from resnetkit.support.validation import check_fields, validated

SHARED = ("data", "recipe", "model", *names_in(DataOptions, RunOptions, Augmentation, Architecture))
_LOOKS_LIKE_A_PATH = re.compile(r"[/\\.]")


def check_overrides(overrides: Overrides, module: nn.Module | None, folder: Path) -> None:
    """Refuse what is wrong under any recipe."""
    recipes = [recipe_named(name) for name in RECIPES]
    known = [*SHARED, *names_in(*recipes)]
    if stranger := next((key for key in overrides.values if key not in known), None):
        raise unknown("setting", stranger, known, "The config.toml of any run lists them.")
    if empty := [key for key in ("recipe", "model", "device") if overrides.text(key) == ""]:
        raise UserError(f"The setting {empty[0]} is empty. Give it a name, or leave it out.")
    DataOptions.among(overrides.values)
    for kind in (RunOptions, Architecture, *{tuple(names_in(one)): one for one in recipes}.values()):
        check_fields(kind, overrides.fields_of(kind))
    augmentation = overrides.fields_of(Augmentation)
    validated(
        Augmentation, augmentation | ({"flip": "none"} if type(augmentation.get("flip")) is bool else {})
    )

    if module is not None:
        if options := overrides.fields_of(Architecture):
            raise UserError(f"{', '.join(options)} can change a named model, but not your own module.")
    elif model := overrides.text("model"):
        _check_model(model, folder)
    if recipe := overrides.text("recipe"):
        check_for_recipe(recipe, overrides, folder)


def check_for_recipe(name: str, overrides: Overrides, folder: Path) -> None:
    """Refuse what the recipe `name` cannot use."""
    recipe = recipe_named(name)
    if stranger := next((key for key in overrides.values if key not in (*SHARED, *names_in(recipe))), None):
        owner = next(other for other in RECIPES if stranger in names_in(recipe_named(other)))
        raise UserError(f"{stranger} is a setting of the {owner} recipe, and this run's is {name}.")
    model = overrides.text("model") or recipe.default_model
    if model.startswith(OWN_MODULE):
        return
    _check_model(model, folder)
    recipe.check_model(model)
    allowed = (*(recipe.model_settings or names_in(Architecture)), "num_classes", "in_channels")
    if refused := [key for key in overrides.fields_of(Architecture) if key not in allowed]:
        raise UserError(
            f"{name} keeps the layers of {model}, so it cannot change {', '.join(refused)}. "
            "To train such a network without the weights, use --recipe scratch."
        )


def _check_model(model: str, folder: Path) -> None:
    if Path(model).resolve() == folder.resolve():  # A path goes before a name.
        raise UserError(f"{model} names both the model and the new run's folder. Choose another --out.")
    if model.startswith(OWN_MODULE):
        raise UserError(
            f"This run trains your own {model.removeprefix(OWN_MODULE)}, whose code is not stored.\n"
            "In Python, give resnetkit.resume or resnetkit.train the argument model=your_module."
        )
    if not has_weights(model):
        if _LOOKS_LIKE_A_PATH.search(model):
            raise no_model(model)
        architecture(model)
