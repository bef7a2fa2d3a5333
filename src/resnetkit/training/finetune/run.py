"""Carries out `finetune` in two phases of the one loop: the head, and perhaps the layers."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from resnetkit.data import Order, Split
from resnetkit.inference import Classifier, evaluate
from resnetkit.models import Network
from resnetkit.training.finetune.examples import Examples, Frozen
from resnetkit.training.finetune.head import Head, VectorBatches
from resnetkit.training.finetune.probe import out_of_fold
from resnetkit.training.finetune.recipe import LAYER_AUGMENTATION, Finetune, for_head, for_layers
from resnetkit.training.finetune.start import load_start, network_from, redesign, restore_layers
from resnetkit.training.from_scratch import WATCHED_IMAGES, spread, train_from_scratch
from resnetkit.training.job import Job
from resnetkit.training.loop import Trainer
from resnetkit.training.stopping import SharedError

FEWEST_FOR_LAYERS = 100  # training pictures; with fewer, "auto" leaves the layers alone
SCORE = "validation_balanced_accuracy"


def run_finetune(job: Job) -> Classifier:
    recipe = job.recipe
    assert isinstance(recipe, Finetune)
    if job.module is not None:
        return train_from_scratch(job)
    start = load_start(job)
    assert start.architecture is not None
    redesign(job, start.architecture, recipe.stages or len(start.architecture.layers))  # refuses in time
    whole = job.dataset.preprocessing
    preprocessing = replace(whole, size=recipe.size, **_statistics(start))
    frozen = Frozen(job, recipe, start, preprocessing)

    saved = nn.ModuleDict()  # filled once the stages are chosen, which is long work that must resume too
    trainer = job.trainer(saved)
    if trainer.decide("start", lambda: frozen.digest) != frozen.digest:
        raise SharedError(f"The weights of {job.model} have changed since this run began. Start a new run.")
    choice = frozen.choose_stages()
    stages = trainer.decide("stages", lambda: choice)
    design = redesign(job, start.architecture, stages)
    job.note(_describe(job, recipe, stages, len(start.architecture.layers)))

    examples = frozen.examples(stages)
    if not examples.mirrors:
        recipe = replace(recipe, augmentation=replace(recipe.augmentation, flip="none"))
    network = network_from(start, design, job.device)
    classifier = Classifier(network, design, job.dataset.classes, preprocessing, recipe.views)
    phases = Phases(job, recipe, trainer, classifier, network, _watched(job))
    with closing(examples.vectors):
        head = Head(network, examples.vectors).to(job.device)
        saved.update({"head": head, "network": network})
        score = phases.fit_head(head, examples, frozen.vectors_of(phases.watched, stages))
        if job.world.leads:
            job.suspects.append((examples.train, out_of_fold(classifier, examples.train, examples.vectors)))
    head.install(network)
    if recipe.trains_layers:
        phases.fit_layers(recipe)
    elif score is not None and phases.may_gain(score) and not phases.try_layers(score):
        restore_layers(network, start)
        head.install(network)
    return classifier


@dataclass
class Phases:
    job: Job
    recipe: Finetune
    trainer: Trainer
    classifier: Classifier
    network: Network
    watched: Split  # validation pictures; there may be none

    def fit_head(self, head: Head, examples: Examples, watched_vectors: Tensor) -> float | None:
        """Returns the balanced accuracy on the watched pictures, if there are any."""
        job, recipe = self.job, self.recipe
        settings = for_head(len(examples.train)) if recipe.trains_layers else recipe
        shares = {"rank": job.world.rank, "world_size": job.world.size}
        order = Order(
            examples.labels,
            settings.batch_size,
            job.seed,
            drop_last=recipe.drop_last,
            balance=recipe.balance,
            **shares,
        )

        def validate() -> Mapping[str, float]:
            logits, labels = head(watched_vectors.to(job.device)).cpu(), self.watched.labels
            return _scores(
                logits.argmax(1).numpy(), labels, F.cross_entropy(logits, torch.from_numpy(labels)).item()
            )

        records = self.trainer.fit(
            head,
            VectorBatches(examples.vectors, examples.labels, order),
            settings,
            validate=validate if len(self.watched) else None,
            description="Training the head",
        )
        return records[-1].get(SCORE)

    def may_gain(self, score: float) -> bool:
        enough = len(self.job.dataset.train) >= FEWEST_FOR_LAYERS
        return self.recipe.unfreeze == "auto" and enough and score < self.recipe.good_enough

    def try_layers(self, before: float) -> bool:
        """Train all layers, and say whether that beat the head alone."""
        job, count = self.job, len(self.job.dataset.train)
        job.note(
            f"The head alone reaches {before:.1%} balanced accuracy on validation, so all layers are trained "
            "too. --set unfreeze=none skips that."
        )
        augmentation = replace(LAYER_AUGMENTATION, flip=self.recipe.augmentation.flip)
        after = self.fit_layers(
            replace(self.recipe, **vars(for_layers(count)), unfreeze="all", augmentation=augmentation)
        )
        better = after is not None and after > before
        kept = "kept" if better else "dropped for the head alone"
        job.note(
            f"The trained layers reach {after:.1%}, and are {kept}. "
            "Validation pictures made that choice, so their score is a little hopeful."
        )
        return better

    def fit_layers(self, recipe: Finetune) -> float | None:
        job, network = replace(self.job, recipe=recipe), self.network
        if recipe.unfreeze == "last":
            for name, part in network.named_children():
                part.requires_grad_(part is network.layers()[-1] or name in ("last", "hidden", "fc"))
        job.check(network, (3, *recipe.size))

        def validate() -> Mapping[str, float]:
            score = evaluate(self.classifier, self.watched, keep_copies=True)
            return _scores(score.predicted, score.labels, score.loss)

        records = self.trainer.fit(
            job.fast(network),
            job.batches(self.classifier.preprocessing),
            recipe,
            validate=validate if len(self.watched) else None,
            description="Training the layers",
        )
        return records[-1].get(SCORE)


def _scores(predicted: np.ndarray, labels: np.ndarray, loss: float) -> dict[str, float]:
    right = predicted == labels
    recalls = [right[labels == label].mean() for label in np.unique(labels)]
    return {
        "validation_accuracy": float(right.mean()),
        "validation_loss": loss,
        SCORE: float(np.mean(recalls)),
    }


def _watched(job: Job) -> Split:
    """Validation pictures that are not also training pictures."""
    train = job.dataset.train
    validation = job.dataset.splits.get("validation", train)
    return spread(validation.subset(~np.isin(validation.fingerprints, train.fingerprints)), WATCHED_IMAGES)


def _statistics(start: Classifier) -> dict:
    return {name: getattr(start.preprocessing, name) for name in ("mean", "std", "mean_image")}


def _describe(job: Job, recipe: Finetune, stages: int, available: int) -> str:
    height, width = recipe.size
    part = f"the first {stages} of its {available} stages" if stages < available else "all its stages"
    why = ", which cross-validation prefers" if stages < available and not recipe.stages else ""
    return f"Starting from {job.model} with {part}{why}, on whole pictures of {width} x {height}."
