"""The well-known tutorial's run, exactly."""

from typing import Any, Self

from resnetkit.data import Dataset
from resnetkit.recipes.base import Recipe
from resnetkit.recipes.model_choice import ModelChoice
from resnetkit.recipes.sampling import as_published


class Tutorial(Recipe):
    default_model = "resnet18"
    published = True

    @classmethod
    def model_options(cls, dataset: Dataset) -> dict[str, Any]:
        return {"stem": "imagenet", "init": "default"}

    @classmethod
    def defaults(cls, dataset: Dataset, model: ModelChoice) -> Self:
        return cls(
            epochs=2,
            batch_size=4,
            lr=0.001,
            momentum=0.9,
            log_every=2000,
            print_loss=True,
            normalise="half",
            drop_last=False,
            **as_published(dataset),
        )
