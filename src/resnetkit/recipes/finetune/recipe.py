"""A head in closed form, then the layers on small crops, and then the head again on whole pictures."""

import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from resnetkit.data import Augmentation, Dataset
from resnetkit.data.images.preprocessing import PHOTO_SIDE, is_small, whole_picture
from resnetkit.inference import Classifier, evaluation_of
from resnetkit.inference.importing.pretrained import repository_of
from resnetkit.recipes.base import HeldOut, Recipe, blank
from resnetkit.recipes.finetune.features import weights_digest
from resnetkit.recipes.finetune.head import fit_axes, fit_head, linear_head
from resnetkit.recipes.finetune.selection import is_clearly_worse, scores_by_part
from resnetkit.recipes.finetune.start import load_start, new_network, preprocessing_from, with_new_head
from resnetkit.recipes.model_choice import ModelChoice, has_weights
from resnetkit.recipes.sampling import balance_for, holdout_for
from resnetkit.support.errors import UserError
from resnetkit.support.progress import Progress
from resnetkit.support.text import sides
from resnetkit.tasks import Task
from resnetkit.training.dry_run import dry_run
from resnetkit.training.loop import Trainer
from resnetkit.training.optimisation import Optimisation
from resnetkit.training.runtime import Runtime
from resnetkit.training.stopping import SharedError

TRAINING_SIDE = 128  # At this many pixels, layers learn nearly as much as at 224 for a third of the work.
FOR_LAYERS = tuple(f.name for f in (*fields(Optimisation), *fields(Augmentation)) if f.name != "flip")
STAGES = {"last": 1, "auto": 2}  # that are trained; the head sees two
WITHOUT_NORM = 0.2  # of the rate: no batch norm undoes the drift that a large step leaves in a layer
SOFTENING = 0.5  # of the logits, since crops are harder than the pictures that the head was fitted to


@dataclass(frozen=True, kw_only=True)
class Finetune(Recipe):
    """The optimisation and the augmentation are the layers'. The head needs neither."""

    default_model = "resnet50"
    model_settings = ("head_covariance", "stochastic_depth")
    int16 = True

    unfreeze: Literal["auto", "none", "last", "all"] = "auto"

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
        scale = round(min(1, TRAINING_SIDE / math.sqrt(math.prod(size))), 2)
        return cls(
            epochs=5 if own_module else 3,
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
            balance=max(balance_for(dataset), 0.5) if dataset.task == "single-label" else 0.0,
            bursts=True,
            **holdout_for(dataset),
        )

    def unused(self) -> dict[str, str]:
        needs = super().unused() | {"whitening_epsilon": "a network that is trained from scratch"}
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
        network, train = classifier.network, dataset.train
        if classifier.architecture is None:
            trainer.restore()  # Nothing but the checkpoint has the weights that a module began with.
        else:
            digest = weights_digest(network)
            if trainer.decide("start", lambda: digest) != digest:
                raise SharedError(
                    "The starting model's weights have changed since this run began. Start a new run."
                )
        if (head := linear_head(classifier)) is None:
            if self.unfreeze == "none":
                raise UserError(
                    "Your module does not end in a trainable linear layer, so unfreeze cannot be none."
                )
            return super().fit(classifier, dataset, trainer, save)

        fit_axes(classifier, train, trainer)
        outputs = fit_head(classifier, head, train, self, trainer)
        if self.unfreeze != "none":
            share = trainer.processes.share
            share(lambda: save(classifier))
            # A resumed module no longer has its first weights to go back to.
            choosing = self.unfreeze == "auto" and classifier.architecture is not None
            validate = partial(share, lambda: scores_by_part(classifier, dataset, trainer.progress))
            before, frozen = (validate(), deepcopy(network.state_dict())) if choosing else (None, {})
            self._train_layers(classifier, dataset, trainer, outputs.mean(0))
            fit_axes(classifier, train, trainer)
            fit_head(classifier, head, train, self, trainer)
            if before is not None and is_clearly_worse(validate(), before):
                network.load_state_dict(frozen)
                trainer.progress.note(
                    "The trained layers are dropped, since the pretrained ones validate better. "
                    "That makes the validation score a little hopeful."
                )
        return [(train, evaluation_of(classifier, train, np.arange(len(train)), outputs))]

    def _train_layers(self, classifier: Classifier, dataset: Dataset, trainer: Trainer, mean: Tensor) -> None:
        batches = self.batches(classifier, dataset.train, trainer)
        fast = trainer.runtime.fast(classifier.network, self.pixels(dataset), trainer.progress)
        mean = torch.tensor(trainer.decide("mean output", mean.tolist), device=trainer.runtime.device)
        gain = SOFTENING if self.augmentation.min_area < 1 else 1
        trainer.fit(_Centred(fast, mean, gain), batches, self, description="Training the layers")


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


class _Centred(nn.Module):
    """Small crops and batch statistics shift all outputs, which the layers must not spend steps on."""

    def __init__(self, network: nn.Module, mean: Tensor, gain: float) -> None:
        super().__init__()
        self.network, self.mean, self.gain = network, mean, gain

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.network(images)
        return self.gain * (outputs - outputs.mean(0)) + self.mean
