"""The two phases of fine-tuning on the one loop. Each gives its last record."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from resnetkit.data import Split
from resnetkit.inference import Classifier, evaluate
from resnetkit.models import Network
from resnetkit.training.checkpoints import Record
from resnetkit.training.finetune.examples import Examples
from resnetkit.training.finetune.head import Head, VectorBatches
from resnetkit.training.finetune.recipe import Finetune, for_head
from resnetkit.training.from_scratch import WATCHED_IMAGES, spread
from resnetkit.training.job import Job
from resnetkit.training.loop import Trainer

SCORE = "validation_balanced_accuracy"


@dataclass
class Phases:
    job: Job
    trainer: Trainer
    classifier: Classifier

    @cached_property
    def watched(self) -> Split:
        """Validation pictures that are no copies of training pictures. There may be none."""
        train = self.job.dataset.train
        validation = self.job.dataset.splits.get("validation", train)
        return spread(validation.subset(~validation.copies_of(train.fingerprints)), WATCHED_IMAGES)

    def fit_head(self, recipe: Finetune, head: Head, examples: Examples, watched_vectors: Tensor) -> Record:
        job, labels = self.job, self.watched.labels
        settings = for_head(len(examples.train), recipe.balance) if recipe.trains_layers else recipe

        def validate() -> dict[str, float]:
            logits = head(watched_vectors.to(job.device)).cpu()
            return _scores(
                logits.argmax(1).numpy(), labels, F.cross_entropy(logits, torch.tensor(labels)).item()
            )

        return self.trainer.fit(
            head,
            VectorBatches(examples.vectors, job.order(examples.labels, settings.batch_size)),
            settings,
            validate=validate if len(labels) else None,
            description="Training the head",
        )[-1]

    def fit_layers(self, recipe: Finetune) -> Record:
        job, network = replace(self.job, recipe=recipe), self.classifier.network
        assert isinstance(network, Network)
        if recipe.unfreeze == "last":
            for name, part in network.named_children():
                part.requires_grad_(part is network.layers()[-1] or name in ("last", "hidden", "fc"))
        for norm in network.modules():
            if isinstance(norm, nn.BatchNorm2d):  # statistics of the new pictures would undo the head's fit
                norm.requires_grad_(False)
        job.check(network, (3, *recipe.size))
        self.classifier.scorer.may_accelerate = job.settings.accelerate

        def validate() -> dict[str, float]:
            score = evaluate(self.classifier, self.watched, keep_copies=True)
            return _scores(score.predicted, score.labels, score.loss)

        return self.trainer.fit(
            job.fast(network, recipe.epochs),
            job.batches(self.classifier.preprocessing),
            recipe,
            validate=validate if len(self.watched) else None,
            description="Training the layers",
        )[-1]


def _scores(predicted: np.ndarray, labels: np.ndarray, loss: float) -> dict[str, float]:
    right = predicted == labels
    recalls = [right[labels == label].mean() for label in np.unique(labels)]
    return {
        "validation_accuracy": float(right.mean()),
        "validation_loss": loss,
        SCORE: float(np.mean(recalls)),
    }
