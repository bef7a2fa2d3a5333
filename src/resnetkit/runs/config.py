"""Every setting of a run, with nothing left to decide. It is what config.toml holds."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from resnetkit.data import DataOptions
from resnetkit.recipes.base import Recipe
from resnetkit.recipes.model_choice import ModelChoice
from resnetkit.runs.overrides import names_in
from resnetkit.support.plain import plain
from resnetkit.training.devices import Precision
from resnetkit.training.optimisation import NotNegative, Positive


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The settings that belong to no recipe and no model."""

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    device: str = "auto"
    precision: Precision = "float32"
    accelerate: bool = True
    checkpoint_seconds: NotNegative | Literal["auto"] = "auto"
    folds: Annotated[int, Field(ge=2, le=100)] | None = None
    corrections: tuple[str, ...] = ()  # Tables of corrected labels.
    log: Literal["tensorboard"] | None = None
    loss: str | None = None  # The name of the user's own, whose code is not stored.
    class_weights: dict[str, Positive] = field(default_factory=dict)
    recall: dict[str, Annotated[float, Field(gt=0, le=1)]] = field(default_factory=dict)
    from_data: dict[str, Any] = field(default_factory=dict)  # The settings that were chosen for this data.


@dataclass(frozen=True, kw_only=True)
class RunConfig(RunOptions):
    data: str | None  # None if it came from Python.
    data_options: DataOptions
    recipe_name: str
    recipe: Recipe
    model: ModelChoice

    def tables(self) -> dict[str, Any]:
        """The settings as config.toml lays them out."""
        top = {"data": self.data, **self.data_options.given()}
        top |= {name: getattr(self, name) for name in names_in(RunOptions)}
        recipe, model = plain(self.recipe), plain(self.model.architecture or {})
        augmentation = recipe.pop("augmentation")
        kept = {*(self.recipe.model_settings or model), "in_channels"} - {"name", "num_classes"}
        return {
            **{key: value for key, value in top.items() if value not in (None, {}, ())},
            "recipe": {"name": self.recipe_name, **recipe},
            "augmentation": augmentation,
            "model": {"name": self.model.name, **{key: model[key] for key in model if key in kept}},
        }
