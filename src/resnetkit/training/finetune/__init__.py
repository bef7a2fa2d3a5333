"""The `finetune` recipe: a new head on pretrained features, and then the layers too where that pays."""

from resnetkit.training.finetune.recipe import Finetune, describe_start, finetune
from resnetkit.training.finetune.run import run_finetune

__all__ = ["Finetune", "describe_start", "finetune", "run_finetune"]
