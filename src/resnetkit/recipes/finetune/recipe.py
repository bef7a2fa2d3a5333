"""A head in closed form, and if that leaves room, the layers and then the head again."""

import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, fields
from typing import Any, Literal, Self

import numpy as np
from torch import Tensor, nn

from resnetkit.data import Augmentation, Dataset
from resnetkit.data.images.preprocessing import PHOTO_SIDE, is_small, whole_picture
from resnetkit.inference import Classifier, calibrate
from resnetkit.inference.importing.pretrained import repository_of
from resnetkit.recipes.base import WATCHED_IMAGES, HeldOut, Recipe, blank
from resnetkit.recipes.finetune.features import weights_digest
from resnetkit.recipes.finetune.head import fit_axes, fit_head, linear_head
from resnetkit.recipes.finetune.start import load_start, new_network, preprocessing_from, with_new_head
from resnetkit.recipes.model_choice import ModelChoice, has_weights
from resnetkit.recipes.sampling import balance_for, holdout_for
from resnetkit.support.errors import UserError
from resnetkit.support.progress import Progress
from resnetkit.support.text import sides
from resnetkit.tasks import Task
from resnetkit.training.dry_run import dry_run
from resnetkit.training.loop import Trainer
from resnetkit.training.optimisation import Optimisation, Share
from resnetkit.training.runtime import Runtime
from resnetkit.training.stopping import SharedError

TRAINING_SIDE = 128  # pixels, at which layers learn nearly as much as at 224 for a third of the work
# `good_enough` from so many pictures on. Layers that learn from a few hundred lose as often as they gain.
BARS = {0: 0.0, 200: 0.6, 1000: 0.9}
FOR_LAYERS = tuple(f.name for f in (*fields(Optimisation), *fields(Augmentation)) if f.name != "flip")
STAGES = {"last": 1, "auto": 2}  # that are trained; the head sees two
WITHOUT_NORM = 0.2  # of the rate: no batch norm undoes the drift that a large step leaves in a layer
SOFTENING = 0.5  # of the logits, since crops are harder than the pictures that the head was fitted to


@dataclass(frozen=True, kw_only=True)
class Finetune(Recipe):
    """The optimisation and the augmentation are the layers'. The head needs neither."""

    default_model = "resnet50"
    model_settings = ("head_covariance", "stochastic_depth")

    unfreeze: Literal["auto", "none", "last", "all"] = "auto"
    good_enough: Share = 0.9  # "auto" leaves the layers alone if the head cross-validates so well

    def __post_init__(self) -> None:
        if self.normalise != "imagenet":
            raise UserError("finetune normalises pictures as its starting model did, so normalise is fixed.")

    @classmethod
    def check_model(cls, name: str) -> None:
        if not has_weights(name):
            try:
                repository_of(name)
            except UserError as error:
                raise UserError(
                    f"{error}\nOr train it without pretrained weights: --recipe scratch"
                ) from error

    @classmethod
    def choose_model(
        cls, name: str, changes: Mapping[str, Any], dataset: Dataset, progress: Progress
    ) -> ModelChoice:
        start = load_start(name, progress)
        return ModelChoice(name, with_new_head(start, changes), start)

    @classmethod
    def defaults(cls, dataset: Dataset, model: ModelChoice) -> Self:
        count, size, own_module = len(dataset.train), _size(dataset, model), model.module is not None
        # A head on averages alone gains from trained layers.
        plain = model.architecture is None or model.architecture.head_covariance == 0
        scale = round(min(1, TRAINING_SIDE / math.sqrt(math.prod(size))), 2)
        return cls(
            good_enough=1.0 if plain else max(share for least, share in BARS.items() if count >= least),
            epochs=6 if plain else 3,
            batch_size=16 if count < 2000 else 32,
            optimiser="adamw",
            lr=_rate(model.pretrained.network if model.pretrained else model.module),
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

    def changed(self, **changes: Any) -> Self:
        """Whoever says how to train the layers wants it done."""
        asked = changes.keys() & FOR_LAYERS and changes.get("unfreeze", "auto") == "auto"
        return super().changed(**{"good_enough": 1.0} | changes if asked else changes)

    def unused(self) -> dict[str, str]:
        needs = super().unused() | {"whitening_epsilon": "a network that is trained from scratch"}
        if self.unfreeze != "auto":
            needs["good_enough"] = "unfreeze = auto"
        if self.unfreeze == "none":
            needs |= dict.fromkeys(FOR_LAYERS, "layers to train, and unfreeze is none")
        return needs

    def start(
        self, model: ModelChoice, dataset: Dataset, task: Task, runtime: Runtime, progress: Progress
    ) -> Classifier:
        if model.pretrained is None or model.architecture is None:
            if self.unfreeze == "last":
                raise UserError(
                    "Your own module has no known stages. To freeze a part, turn its requires_grad off."
                )
            return super().start(model, dataset, task, runtime, progress)
        network = new_network(model.architecture, model.pretrained, runtime.device)
        preprocessing = preprocessing_from(model.pretrained, dataset, self.size)
        if stages := STAGES.get(self.unfreeze):
            for name, part in network.named_children():
                part.requires_grad_(
                    part in network.layers()[-stages:] or name in ("last", "covariance", "fc")
                )
        if self.unfreeze != "none":
            dry_run(network, blank(preprocessing, runtime.device), len(dataset.classes), self, runtime)
        progress.note(f"Starting from {model.name}, on whole pictures of {sides(self.size)}.")
        return Classifier(network, model.architecture, dataset.classes, preprocessing, self.views, task=task)

    def fit(
        self, classifier: Classifier, dataset: Dataset, trainer: Trainer, save: Callable[[Classifier], None]
    ) -> HeldOut:
        network, train, progress = classifier.network, dataset.train, trainer.progress
        if classifier.architecture is None:
            trainer.restore()  # Nothing but the checkpoint has the weights that a module began with.
        elif trainer.decide("start", lambda: weights_digest(network)) != weights_digest(network):
            raise SharedError(
                "The starting model's weights have changed since this run began. Start a new run."
            )
        fit_axes(classifier, train, trainer)
        if (head := linear_head(classifier)) is None:
            if self.unfreeze == "none":
                raise UserError(
                    "Your module does not end in a trainable linear layer, so unfreeze cannot be none."
                )
            return super().fit(classifier, dataset, trainer, save)

        held_out = fit_head(classifier, head, train, self, trainer)
        score = held_out.summary()["balanced_accuracy"]
        enough = trainer.decide("enough", lambda: self.good_enough < 1 and score >= self.good_enough)
        if self.unfreeze == "none" or (self.unfreeze == "auto" and enough):
            why = "" if self.unfreeze == "none" else " --set unfreeze=all trains them too."
            progress.note(f"The head was fitted to the layers as they are.{why}")
            return [(train, held_out)]

        before = trainer.processes.share(lambda: _validate(classifier, dataset, progress, save))
        frozen = deepcopy(network.state_dict())
        progress.note("The head is fitted, and that model is saved. Now the layers are trained.")
        self._train_layers(classifier, dataset, trainer)
        fit_head(classifier, head, train, self, trainer)
        if self.unfreeze == "auto" and before is not None and classifier.architecture:
            kept = trainer.processes.share(lambda: _validate(classifier, dataset, progress)) <= before  # type: ignore[operator]
            progress.note(
                f"The trained layers are {'kept' if kept else 'dropped'}, since they validate "
                f"{'better' if kept else 'worse'}. That makes the validation score a little hopeful."
            )
            if not kept:
                network.load_state_dict(frozen)
        return [(train, held_out)]

    def _train_layers(self, classifier: Classifier, dataset: Dataset, trainer: Trainer) -> None:
        batches = self.batches(classifier, dataset.train, trainer)
        fast = trainer.runtime.fast(classifier.network, self.pixels(dataset), trainer.progress)
        trainer.fit(_Centred(fast), batches, self, description="Training the layers")


def _size(dataset: Dataset, model: ModelChoice) -> tuple[int, int]:
    """An earlier model of small images keeps its size: its layers know no other scale."""
    if model.module is not None and not dataset.small:  # a vision transformer takes no other
        return PHOTO_SIDE, PHOTO_SIDE
    if model.pretrained and is_small(size := model.pretrained.preprocessing.size):
        return size
    return whole_picture(dataset.size).size


def _rate(network: Any) -> float:
    """Adam's steps have one size whatever the weights', and published weights differ tenfold in theirs."""
    sizes = [w.detach().square().mean().sqrt().item() for w in network.parameters() if w.ndim > 1]
    lr = 0.008 * np.median([size for size in sizes if size] or 1)
    lr *= 1 if any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules()) else WITHOUT_NORM
    return float(f"{lr:.2g}")


def _validate(
    classifier: Classifier,
    dataset: Dataset,
    progress: Progress,
    save: Callable[[Classifier], None] = lambda classifier: None,
) -> float | None:
    """The mean of the classes' calibrated losses, which few pictures tell better than an accuracy."""
    train, loss = dataset.train, None
    validation = dataset.splits.get("validation", train)
    watched = validation.subset(~validation.copies_of(train.fingerprints)).sample(WATCHED_IMAGES)
    if len(watched):
        classifier, score = calibrate(classifier, watched, train, progress)
        found: Any = score.metrics
        losses = (1 - found.label_probability) ** 2  # bounded, so that one wrong label cannot decide
        loss = float(np.mean([losses[found.labels == label].mean() for label in np.unique(found.labels)]))
    save(classifier)
    return loss


class _Centred(nn.Module):
    """Small crops and batch statistics shift all logits, which the layers must not spend steps on."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        logits = self.network(images)
        return SOFTENING * (logits - logits.mean(0))
