"""Photos without pretrained weights: random resized crops, AdamW and a cosine schedule."""

from typing import Any, Self

from resnetkit.data import Augmentation, Dataset
from resnetkit.recipes.base import Recipe
from resnetkit.recipes.model_choice import ModelChoice
from resnetkit.recipes.sampling import balance_for, holdout_for


class Scratch(Recipe):
    default_model = "resnet18"

    @classmethod
    def model_options(cls, dataset: Dataset) -> dict[str, Any]:
        return {"zero_init_residual": True}

    @classmethod
    def defaults(cls, dataset: Dataset, model: ModelChoice) -> Self:
        return cls(
            epochs=30,
            batch_size=min(64, max(len(dataset.train) // 8, 8)),
            optimiser="adamw",
            lr=0.002,
            weight_decay=0.05,
            decay_vectors=False,
            schedule="cosine",
            warmup=0.05,
            label_smoothing=0.1,
            refit_images=500,
            size=dataset.preprocessing.size,
            normalise="imagenet",
            augmentation=Augmentation(flip="random", min_area=0.35),
            balance=balance_for(dataset),
            **holdout_for(dataset),
        )
