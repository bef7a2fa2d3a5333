"""The recipes. Each is a function that gives its defaults for a data set, and typed settings go on top."""

import math
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from resnetkit.data import Augmentation, Dataset
from resnetkit.inference import Views
from resnetkit.models import architecture
from resnetkit.training.config import OWN_MODULE, Typed
from resnetkit.training.optimisation import Count, Optimisation, Positive, Share

Side = Annotated[int, Field(ge=1, le=4096)]
Size = Annotated[tuple[Side, Side], BeforeValidator(lambda s: (s, s) if isinstance(s, int) else s)]


@dataclass(frozen=True, kw_only=True)
class Recipe(Optimisation):
    """An optimisation, with what is done to the pictures before it and to the model after it."""

    size: Size  # height and width; one number stands for both
    normalise: Literal["channels", "pixels", "half", "imagenet"] = "channels"
    whitening_epsilon: Positive = 5e-4  # for a network with a whitening layer
    augmentation: Augmentation = field(default_factory=Augmentation)
    balance: Share = 0.0  # 0 draws each picture once an epoch, 1 draws each class equally often
    drop_last: bool = True  # whether an epoch leaves out the pictures that do not fill a batch

    holdout: Annotated[float, Field(ge=0, lt=1)] = 0.15  # to validate on, if the data has no such split
    holdout_limit: Annotated[int, Field(ge=1)] = 5000
    bursts: bool = False  # whether near-twins are held out together, and a small class gets its share
    calibrate: bool = True
    mirror_view: bool = False  # at test time, if training mirrors too
    view_shift: Count = 0  # pixels by which two more views are moved

    @property
    def views(self) -> Views:
        return Views(self.mirror_view and self.augmentation.flip != "none", self.view_shift)

    def unused(self) -> dict[str, str]:
        needs = super().unused()
        if self.augmentation.flip == "none":
            needs["mirror_view"] = "--flip"
        if not self.holdout:
            needs["holdout_limit"] = "holdout above 0"
        return needs


def holdout_for(dataset: Dataset) -> dict[str, Any]:
    """Few pictures where they only calibrate the model, and more where they also give its score."""
    return {"holdout": 0.1, "holdout_limit": 1000} if "test" in dataset.splits else {"holdout": 0.15}


def balance_for(dataset: Dataset) -> float:
    """None up to 3 to 1. Past that, enough to draw the rarest class half as often as the commonest."""
    counts = dataset.train.counts()
    ratio = counts.max() / counts.min()
    return round(1 - math.log(2) / math.log(ratio), 2) if ratio > 3 else 0.0


def _as_published(dataset: Dataset) -> dict[str, Any]:
    """Train on every picture, unless none would be left to score, and keep the last weights as they are."""
    unsplit = list(dataset.splits) == ["train"]
    return {"size": dataset.preprocessing.size, "holdout": 0.15 if unsplit else 0.0, "calibrate": False}


def tutorial(dataset: Dataset, typed: Typed) -> Recipe:
    """The well-known tutorial's run, exactly."""
    return Recipe(
        epochs=2,
        batch_size=4,
        lr=0.001,
        momentum=0.9,
        log_every=2000,
        print_loss=True,
        normalise="half",
        drop_last=False,
        **_as_published(dataset),
    )


def paper(dataset: Dataset, typed: Typed) -> Recipe:
    """He et al. 2015, section 4.2. On CIFAR-10 it takes 64,000 steps, with drops at 32,000 and 48,000."""
    name = typed["model"]
    deep = not name.startswith(OWN_MODULE) and architecture(name).depth >= 110
    return Recipe(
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
        **_as_published(dataset),
    )


def quick(dataset: Dataset, typed: Typed) -> Recipe:
    """Few steps that each do much, after Jordan's speed records on CIFAR-10.

    A smaller set gets more epochs of smaller batches.
    """
    height, width = dataset.preprocessing.size if dataset.small else (64, 64)
    enlarged = max(1, 16 / min(height, width))  # three stages each halve the map
    side = min(height, width) * enlarged
    share = min(1, len(dataset.train) / 50_000)
    epochs, batch_size = round(5 / share ** (1 / 3)), max(round(320 * share ** (1 / 2)), 8)
    grows = side >= 32 and not typed["model"].startswith(OWN_MODULE)
    return Recipe(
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


def quick_model(dataset: Dataset) -> Typed:
    """A set of a few hundred thousand pixels, such as the digits, is learnt as well by a narrow network."""
    tiny = len(dataset.train) * math.prod(dataset.size) < 250_000
    return {"widths": (16, 32, 64)} if tiny else {}


def accurate(dataset: Dataset, typed: Typed) -> Recipe:
    """`quick` for longer, on a wider network, with six views at test time."""
    base = quick(dataset, typed)
    return replace(
        base,
        epochs=round(base.epochs * 2.4),
        batch_size=base.batch_size * 2,
        lr=0.1,
        image_scales=base.image_scales[:1] + (1.0,) * 5 if len(base.image_scales) > 1 else (1.0,),
        augmentation=replace(base.augmentation, translate=round(min(base.size) / 16)),
        view_shift=1,
    )


def scratch(dataset: Dataset, typed: Typed) -> Recipe:
    """Photos without pretrained weights: random resized crops, AdamW and a cosine schedule."""
    return Recipe(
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
