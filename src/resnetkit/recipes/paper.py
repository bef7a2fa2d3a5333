"""He et al. 2015, section 4.2. On CIFAR-10 it takes 64,000 steps, with drops at 32,000 and 48,000."""

from typing import Self

from resnetkit.data import Augmentation, Dataset
from resnetkit.recipes.base import Recipe
from resnetkit.recipes.model_choice import ModelChoice
from resnetkit.recipes.sampling import as_published


class Paper(Recipe):
    default_model = "resnet20"
    published = True

    @classmethod
    def defaults(cls, dataset: Dataset, model: ModelChoice) -> Self:
        deep = model.architecture is not None and model.architecture.depth >= 110
        return cls(
            epochs=164.103,
            batch_size=128,
            lr=0.1,
            momentum=0.9,
            weight_decay=1e-4,
            schedule="steps",
            drops=(0.5, 0.75),
            warmup=400 / 64_000 if deep else 0.0,
            warmup_shape="flat",
            normalise="pixels",
            augmentation=Augmentation(flip="random", translate=4, padding="zeros"),
            **as_published(dataset),
        )
