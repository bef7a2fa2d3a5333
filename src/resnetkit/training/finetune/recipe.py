"""The settings of `finetune`, and their defaults for a data set."""

import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from resnetkit.data import Augmentation, Dataset, decide_mirror
from resnetkit.data.mirror import mirror_twins
from resnetkit.data.preprocessing import is_small, whole_picture
from resnetkit.inference import load_network
from resnetkit.support.errors import UserError
from resnetkit.training.config import OWN_MODULE, Typed
from resnetkit.training.optimisation import Count, Optimisation, Positive, Share
from resnetkit.training.recipes import Recipe, balance_for, holdout_for

MODEL_DEFAULTS = {"head_width": 1024, "stochastic_depth": 0.0}
LARGE = 5000  # training pictures, from which training the layers gains on nearly any task
TINY = 200  # and below which too few are held out to tell
USUAL_BAR = 0.9
HANDED = 0.8  # of a class's score: where mirroring costs this much, the mirror image is of another class
LAYER_AUGMENTATION = Augmentation(flip="random", min_area=0.8)


@dataclass(frozen=True, kw_only=True)
class Finetune(Recipe):
    """The optimisation is the head's, unless `unfreeze` names layers: then it is theirs."""

    unfreeze: Literal["auto", "none", "last", "all"] = "auto"
    good_enough: Share = USUAL_BAR  # the head's held-out accuracy from which "auto" leaves the layers alone
    trust_last_stage: bool = True  # it also does where the pictures are like the pretraining's
    layer_lr: Positive = 0.0005  # their rate, if "auto" trains them
    stages: Count = 0  # how many of the model's stages to keep; 0 lets cross-validation choose
    mirrored_images: Count = 256  # mirror images that join the head's examples
    check_mirror: bool = True  # whether the pictures may show that mirror images are of another class

    def __post_init__(self) -> None:
        if self.normalise != "imagenet":
            raise UserError("finetune normalises pictures as its starting model did, so normalise is fixed.")
        frozen = {**asdict(Augmentation(self.augmentation.flip)), "image_scales": (1.0,)}
        values = asdict(self.augmentation) | vars(self)
        changed = [name for name, value in frozen.items() if values[name] != value]
        if changed and not self.trains_layers:
            raise UserError(
                f"The setting {changed[0]} would have no effect: it needs unfreeze = last or all."
            )

    @property
    def trains_layers(self) -> bool:
        return self.unfreeze in ("last", "all")

    def with_all_layers(self, count: int) -> Finetune:
        """The second phase of "auto", for `count` training pictures. Typed settings carry over to it."""
        usual = for_layers(count)
        return replace(
            self,
            unfreeze="all",
            epochs=min(self.epochs, usual.epochs),
            batch_size=min(self.batch_size, usual.batch_size),
            lr=self.layer_lr,
            augmentation=replace(LAYER_AUGMENTATION, flip=self.augmentation.flip),
        )

    def unused(self) -> dict[str, str]:
        needs = super().unused()
        for name in ("refit_images", "norm_bias_lr_scale", "norm_weight_lr_scale"):
            needs[name] = "another recipe, since finetune keeps batch norm as it is"
        needs["whitening_epsilon"] = "a network that is trained from scratch"
        if self.unfreeze != "auto":
            needs |= dict.fromkeys(("good_enough", "trust_last_stage", "layer_lr"), "unfreeze = auto")
        if self.augmentation.flip == "none" and not self.check_mirror:
            needs["mirrored_images"] = "--flip"
        return needs


def finetune(dataset: Dataset, typed: Typed) -> Finetune:
    count, balance = len(dataset.train), balance_for(dataset)
    own_module = typed["model"].startswith(OWN_MODULE)
    if own_module and (typed.get("unfreeze", "all") != "all" or typed.get("stages", 0)):
        raise UserError("Your own module is trained whole. To freeze a part, turn its requires_grad off.")
    unfreeze = typed.get("unfreeze", "all" if own_module else "auto")
    layers, good_enough = unfreeze in ("last", "all"), _good_enough(dataset)
    return Finetune(
        **asdict(for_layers(count) if layers else for_head(count, balance))
        | {"refit_images": 256 * own_module},
        augmentation=LAYER_AUGMENTATION if layers else Augmentation(flip="random"),
        unfreeze=unfreeze,
        good_enough=good_enough,
        trust_last_stage=good_enough <= USUAL_BAR and not (unfreeze == "auto" and "good_enough" in typed),
        layer_lr=0.0005 if count < LARGE else 0.0001,  # few steps must each go further
        check_mirror="flip" not in typed,
        size=_size(dataset, typed["model"]),
        normalise="imagenet",
        balance=balance,
        **holdout_for(dataset),
    )


def for_head(count: int, balance: float) -> Optimisation:
    """A step costs next to nothing, so a small set gets as many as the head needs.

    Gentle steps overfit it less. But the allowances for rare classes assume a head that fits closely.
    """
    batch_size = 64 if count < 20_000 else 256
    steps_per_epoch = max(1, count // batch_size)
    epochs = max(10 if count >= LARGE else 20, math.ceil(100 / steps_per_epoch))
    lr = 0.003 if balance else round(min(max(2e-6 * count, 0.0005), 0.003), 4)
    return Optimisation(epochs=epochs, batch_size=batch_size, lr=lr, **_ADAMW)


def for_layers(count: int) -> Optimisation:
    """The head fits already, so few epochs at a low rate do."""
    epochs = min(max(round(80 / math.sqrt(count)), 2), 5)
    batch_size = 16 if count < 2000 else 32
    return Optimisation(epochs=epochs, batch_size=batch_size, lr=0.0001, **_ADAMW)


_ADAMW: dict[str, Any] = {
    "optimiser": "adamw",
    "weight_decay": 0.05,
    "decay_vectors": False,
    "schedule": "cosine",
    "warmup": 0.1,
    "label_smoothing": 0.1,
}


def _good_enough(dataset: Dataset) -> float:
    """The bar is highest where training the layers gains most.

    They were pretrained to ignore left and right, so they must also learn where that is what a class means.
    """
    if len(dataset.train) >= LARGE:
        return 0.98
    if decide_mirror(dataset.train, count=300).loss > HANDED:
        return USUAL_BAR if mirror_twins(dataset.train, count=300) else 0.95  # twins teach the head instead
    return USUAL_BAR if len(dataset.train) >= TINY else 0.0


def _size(dataset: Dataset, model: str) -> tuple[int, int]:
    """An earlier model of small images keeps its size: its layers know no other scale."""
    if Path(model).exists() and is_small(size := load_network(model).preprocessing.size):
        return size
    return whole_picture(dataset.size).size


def describe_start(dataset: Dataset, name: str, options: Typed, defaults: Typed) -> dict[str, Any]:
    """The fields of the architecture that can change under given weights."""
    if refused := [key for key in options if key not in MODEL_DEFAULTS]:
        raise UserError(
            f"The weights of {name} do not fit a change of {', '.join(refused)}. "
            "To train such a network without them, use --recipe scratch."
        )
    return MODEL_DEFAULTS | options
