"""The settings of `finetune`, and their defaults for a data set."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from resnetkit.data import Augmentation, Dataset
from resnetkit.data.images.preprocessing import PHOTO_SIDE, is_small, whole_picture
from resnetkit.inference import load_network
from resnetkit.support.errors import UserError
from resnetkit.training.config import OWN_MODULE, Typed, names_in
from resnetkit.training.optimisation import Optimisation, Share
from resnetkit.training.recipes import Recipe, balance_for, holdout_for

COVARIANCE = 128  # channels: half as many cost several points, and more gain none
TRAINING_SIDE = 128  # pixels, at which layers learn nearly as much as at 224 for a third of the work
# `good_enough` from so many pictures on. Layers that learn from a few hundred lose as often as they gain.
BARS = {0: 0.0, 200: 0.6, 1000: 0.9}
FOR_LAYERS = (*names_in(Optimisation), *(name for name in names_in(Augmentation) if name != "flip"))


@dataclass(frozen=True, kw_only=True)
class Finetune(Recipe):
    """The optimisation and the augmentation are the layers'. The head needs neither."""

    unfreeze: Literal["auto", "none", "last", "all"] = "auto"
    good_enough: Share = (
        0.9  # "auto" leaves the layers alone if the head cross-validates so well; 1 never does
    )
    relative_lr: bool = (
        True  # whether `lr` is a multiple of the starting weights' typical size; a run resolves it
    )

    def __post_init__(self) -> None:
        if self.normalise != "imagenet":
            raise UserError("finetune normalises pictures as its starting model did, so normalise is fixed.")

    def unused(self) -> dict[str, str]:
        needs = super().unused() | {"whitening_epsilon": "a network that is trained from scratch"}
        if self.unfreeze != "auto":
            needs["good_enough"] = "unfreeze = auto"
        if self.unfreeze == "none":
            needs |= dict.fromkeys(FOR_LAYERS, "layers to train, and unfreeze is none")
        return needs


def finetune(dataset: Dataset, typed: Typed) -> Finetune:
    count, size = len(dataset.train), _size(dataset, typed["model"])
    own_module = typed["model"].startswith(OWN_MODULE)
    if own_module and typed.get("unfreeze") == "last":
        raise UserError("Your own module has no known stages. To freeze a part, turn its requires_grad off.")
    # A head on averages alone gains from trained layers, and whoever says how to train them wants it done.
    plain = own_module or typed.get("head_covariance") == 0
    asked = any(name in typed for name in FOR_LAYERS)
    bar = max(share for least, share in BARS.items() if count >= least)
    scale = round(min(1, TRAINING_SIDE / math.sqrt(math.prod(size))), 2)
    return Finetune(
        good_enough=1.0 if (plain or asked) and typed.get("unfreeze", "auto") == "auto" else bar,
        epochs=6 if plain else 3,
        batch_size=16 if count < 2000 else 32,
        optimiser="adamw",
        lr=0.008,
        relative_lr="lr" not in typed,
        weight_decay=0.01,
        decay_vectors=False,
        schedule="linear",
        warmup=0.25,
        label_smoothing=0.1,
        image_scales=(1.0,) if own_module else (scale,),
        refit_images=256 * own_module,
        augmentation=Augmentation(flip="random", min_area=0.35),
        size=size,
        normalise="imagenet",
        balance=max(balance_for(dataset), 0.5),
        bursts=True,
        **holdout_for(dataset),
    )


def _size(dataset: Dataset, model: str) -> tuple[int, int]:
    """An earlier model of small images keeps its size: its layers know no other scale."""
    if model.startswith(OWN_MODULE) and not dataset.small:  # a vision transformer takes no other
        return PHOTO_SIDE, PHOTO_SIDE
    if Path(model).exists() and is_small(size := load_network(model).preprocessing.size):
        return size
    return whole_picture(dataset.size).size


def describe_start(dataset: Dataset, name: str, options: Typed, defaults: Typed) -> dict[str, Any]:
    """The fields of the architecture that can change under given weights."""
    width = COVARIANCE
    if Path(name).exists() and (start := load_network(name).architecture):
        width = 0 if start.stem == "whitening" or len(start.widths) < 2 else min(width, start.widths[-2])
    usual = {"head_covariance": width, "stochastic_depth": 0.0}
    if refused := [key for key in options if key not in usual]:
        raise UserError(
            f"finetune keeps the layers of {name} and fits a linear head, so it cannot change "
            f"{', '.join(refused)}. To train such a network without the weights, use --recipe scratch."
        )
    return usual | options
