"""The recipes by name. A new one is a subclass of `base.Recipe` in a file of its own, and a line here."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from resnetkit.support.errors import unknown

if TYPE_CHECKING:
    from resnetkit.recipes.base import Recipe

RECIPES = {
    "quick": "quick:Quick",
    "accurate": "accurate:Accurate",
    "finetune": "finetune:Finetune",
    "scratch": "scratch:Scratch",
    "tutorial": "tutorial:Tutorial",
    "paper": "paper:Paper",
}


def recipe_named(name: str) -> type[Recipe]:
    """Imported only now, so that the command can list the names without loading PyTorch."""
    if name not in RECIPES:
        raise unknown("recipe", name, RECIPES)
    return resolve_name(f"{__name__}.{RECIPES[name]}")
