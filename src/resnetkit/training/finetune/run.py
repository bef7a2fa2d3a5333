"""Carries out `finetune`: a head in closed form, and if that leaves room, the layers and the head again."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from resnetkit.inference import Classifier, calibrate
from resnetkit.models import Network
from resnetkit.support.errors import UserError
from resnetkit.support.text import sides
from resnetkit.training.finetune.features import weights_digest
from resnetkit.training.finetune.head import fit_axes, fit_head, linear_head
from resnetkit.training.finetune.recipe import Finetune
from resnetkit.training.finetune.start import load_start, new_network, preprocessing_from
from resnetkit.training.from_scratch import WATCHED_IMAGES, batches_for, preprocessing_for, spread
from resnetkit.training.job import Job
from resnetkit.training.loop import Trainer
from resnetkit.training.stopping import SharedError

STAGES = {"last": 1, "auto": 2}  # that are trained; the head sees two
WITHOUT_NORM = 0.2  # of the rate: no batch norm undoes the drift that a large step leaves in a layer
SOFTENING = 0.5  # of the logits, since crops are harder than the pictures that the head was fitted to


def run_finetune(job: Job) -> Classifier:
    classifier, trainer = _begin(job) if job.module is None else _begin_with_module(job, job.module)
    recipe = job.recipe
    assert isinstance(recipe, Finetune)
    head = linear_head(classifier)
    if head is None:
        if recipe.unfreeze == "none":
            raise UserError(
                "Your module does not end in a trainable linear layer, so unfreeze cannot be none."
            )
        _train_layers(job, recipe, classifier, trainer, refits=False)
        return classifier

    held_out = fit_head(job, classifier, head)
    job.suspects.append((job.dataset.train, held_out))
    enough = trainer.decide(
        "enough",
        lambda: recipe.good_enough < 1 and held_out.summary()["balanced_accuracy"] >= recipe.good_enough,
    )
    if recipe.unfreeze == "none" or (recipe.unfreeze == "auto" and enough):
        why = "" if recipe.unfreeze == "none" else " --set unfreeze=all trains them too."
        job.note(f"The head was fitted to the layers as they are.{why}")
        return classifier

    before, frozen = (
        job.world.share(lambda: _validate(job, classifier, save=True)),
        _Snapshot(classifier.network),
    )
    job.note(
        "The head is fitted, and that model is saved. Now the layers are trained; unfreeze=none skips that."
    )
    _train_layers(job, recipe, classifier, trainer, refits=True)
    fit_head(job, classifier, head)
    if recipe.unfreeze == "auto" and before is not None:
        kept = job.world.share(lambda: _validate(job, classifier)) <= before  # type: ignore[operator]
        job.note(
            f"The trained layers are {'kept' if kept else 'dropped'}, since they validate "
            f"{'better' if kept else 'worse'}. That makes the validation score a little hopeful."
        )
        if not kept:
            frozen.write_into(classifier.network)
    return classifier


def _begin(job: Job) -> tuple[Classifier, Trainer]:
    start = load_start(job)
    network, design = new_network(job, start)
    classifier = Classifier(
        network, design, job.dataset.classes, preprocessing_from(job, start), job.recipe.views
    )
    classifier.scorer.may_accelerate = job.settings.accelerate
    _resolve_rate(job, start.network)
    trainer, digest = job.trainer(network), weights_digest(start.network)
    if trainer.decide("start", lambda: digest) != digest:
        raise SharedError(f"The weights of {job.model} have changed since this run began. Start a new run.")
    job.note(f"Starting from {job.model}, on whole pictures of {sides(job.recipe.size)}.")
    fit_axes(job, classifier)
    return classifier, trainer


def _begin_with_module(job: Job, module: nn.Module) -> tuple[Classifier, Trainer]:
    """Nothing else has the weights that the module began with, so the checkpoint keeps them."""
    job.check(module.to(job.device), (3, *job.recipe.size))
    classifier = Classifier(module, None, job.dataset.classes, preprocessing_for(job), job.recipe.views)
    classifier.scorer.may_accelerate = job.settings.accelerate
    _resolve_rate(job, module)
    start = _Snapshot(module)
    trainer = job.trainer(nn.ModuleDict({"network": module, "start": start}))
    trainer.restore()
    start.write_into(module)
    return classifier, trainer


def _train_layers(job: Job, recipe: Finetune, classifier: Classifier, trainer: Trainer, refits: bool) -> None:
    network = classifier.network
    if job.module is None:
        assert isinstance(network, Network)
        if stages := STAGES.get(recipe.unfreeze):
            for name, part in network.named_children():
                part.requires_grad_(
                    part in network.layers()[-stages:] or name in ("last", "covariance", "fc")
                )
        job.check(network, (3, *recipe.size))
    batches = batches_for(job, network, classifier.preprocessing)
    fast = job.fast(network, recipe.epochs)
    trainer.fit(_Centred(fast) if refits else fast, batches, recipe, description="Training the layers")


def _resolve_rate(job: Job, network: nn.Module) -> None:
    """Adam's steps have one size whatever the weights', and published weights differ tenfold in theirs."""
    recipe = job.recipe
    if isinstance(recipe, Finetune) and recipe.relative_lr and recipe.unfreeze != "none":
        sizes = [
            weight.detach().square().mean().sqrt().item()
            for weight in network.parameters()
            if weight.ndim > 1
        ]
        lr = recipe.lr * (np.median([size for size in sizes if size] or 1))
        lr *= 1 if any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules()) else WITHOUT_NORM
        job.recipe = replace(recipe, lr=float(f"{lr:.2g}"), relative_lr=False)


def _validate(job: Job, classifier: Classifier, save: bool = False) -> float | None:
    """The mean of the classes' calibrated losses, which few pictures tell better than an accuracy."""
    train, loss = job.dataset.train, None
    validation = job.dataset.splits.get("validation", train)
    watched = spread(validation.subset(~validation.copies_of(train.fingerprints)), WATCHED_IMAGES)
    if len(watched):
        classifier, score = calibrate(classifier, watched, train, job.progress)
        found: Any = score.metrics
        losses = (1 - found.label_probability) ** 2  # bounded, so that one wrong label cannot decide
        loss = float(np.mean([losses[found.labels == label].mean() for label in np.unique(found.labels)]))
    if save:
        fingerprints = {name: split.fingerprints for name, split in job.dataset.splits.items()}
        replace(classifier, fingerprints=fingerprints).save(job.folder.model)
    return loss


class _Centred(nn.Module):
    """Small crops and batch statistics shift all logits, which the layers must not spend steps on."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        logits = self.network(images)
        return SOFTENING * (logits - logits.mean(0))


class _Snapshot(nn.Module):
    """A copy of a network's weights that a checkpoint can hold."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        for number, tensor in enumerate(_tensors(network)):
            self.register_buffer(str(number), tensor.clone())

    @torch.no_grad()
    def write_into(self, network: nn.Module) -> None:
        for target, tensor in zip(_tensors(network), self.buffers(), strict=True):
            target.copy_(tensor)


def _tensors(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if isinstance(tensor, Tensor)]
