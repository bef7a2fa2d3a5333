"""The `finetune` recipe: a new head on pretrained features, and then the layers too where that pays."""

from resnetkit.recipes.finetune.recipe import Finetune

__all__ = ["Finetune"]
