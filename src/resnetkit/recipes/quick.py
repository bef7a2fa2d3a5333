"""Few steps that each do much, after Jordan's speed records on CIFAR-10."""

import math
from dataclasses import replace
from typing import Any, Self

from resnetkit.data import Augmentation, Dataset
from resnetkit.models import Architecture, outline
from resnetkit.models.summary import summarise
from resnetkit.recipes.base import Recipe
from resnetkit.recipes.model_choice import ModelChoice
from resnetkit.recipes.sampling import balance_for, holdout_for


class Quick(Recipe):
    default_model = "resnet-quick"
    int16 = True

    @classmethod
    def model_options(cls, dataset: Dataset) -> dict[str, Any]:
        """A set of a few hundred thousand pixels is learnt as well by a narrow network."""
        tiny = len(dataset.train) * math.prod(dataset.size) < 250_000
        return {"widths": (16, 32, 64)} if tiny else {}

    @classmethod
    def defaults(cls, dataset: Dataset, model: ModelChoice) -> Self:
        """Muon's settings, or AdamW's where Muon would be most of the work."""
        recipe, design = cls.for_muon(dataset, model), model.architecture
        size = min(recipe.size, dataset.preprocessing.size)
        if design is None or design.stem == "whitening":
            return recipe
        passes = 3 * recipe.batch_size * summarise(design, max(size)).multiply_adds  # Forward and backward.
        if recipe.muon_iterations * _iteration_cost(design) <= passes:
            return recipe
        adamw = recipe.with_optimiser("adamw")
        return replace(adamw, size=size, warmup=0.05, norm_bias_lr_scale=1.0, norm_weight_lr_scale=1.0)

    @classmethod
    def for_muon(cls, dataset: Dataset, model: ModelChoice) -> Self:
        """A smaller set gets more epochs of smaller batches."""
        height, width = dataset.preprocessing.size if dataset.small else (64, 64)
        enlarged = max(1, 16 / min(height, width))  # Three stages each halve the map.
        side = min(height, width) * enlarged
        share = min(1, len(dataset.train) / 50_000)
        epochs, batch_size = round(5 / share ** (1 / 3)), max(round(320 * share ** (1 / 2)), 8)
        grows = side >= 32 and model.module is None
        return cls(
            epochs=epochs,
            batch_size=batch_size,
            optimiser="muon",
            lr=0.12,
            momentum=0.6,
            nesterov=True,
            rest_lr=0.012,
            norm_bias_lr_scale=4.0,
            norm_weight_lr_scale=0.25,
            schedule="linear",
            label_smoothing=0.2,
            refit_images=2000,
            log_every=10 if epochs < 10 else 0,
            size=(round(height * enlarged), round(width * enlarged)),
            image_scales=(0.5, 0.5, 1.0, 1.0, 1.0) if grows else (1.0,),
            augmentation=Augmentation(flip="alternate", translate=max(round(side / 32), 1)),
            balance=balance_for(dataset),
            mirror_view=True,
            **holdout_for(dataset),
        )


def _iteration_cost(design: Architecture) -> int:
    """The multiply-adds of one Newton-Schulz iteration on all filters. No batch size changes them."""
    shapes = (sorted(p.flatten(1).shape) for p in outline(design).parameters() if p.ndim == 4)
    return sum(short**2 * (2 * long + short) for short, long in shapes)
