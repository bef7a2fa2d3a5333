"""How good a classifier is on labelled pictures, as plain data."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from resnetkit.data import Split
from resnetkit.inference.classifier import Classifier
from resnetkit.inference.evaluation.splits import unseen
from resnetkit.inference.prediction.confidence import DEFAULT_THRESHOLDS, Thresholds
from resnetkit.inference.prediction.scoring import Scores
from resnetkit.support.errors import UserError
from resnetkit.support.progress import SILENT, Progress
from resnetkit.tasks import Metrics, Task


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The arrays, and those of `metrics`, have a row for each picture that was scored."""

    split: str
    task: Task
    calibrated: bool
    training_copies: int  # pictures left out because the model was trained on them, or on their originals
    indices: np.ndarray  # places in the split
    fingerprints: np.ndarray
    unsure: np.ndarray
    metrics: Metrics
    one_view: float  # the headline score without test-time views

    @property
    def total(self) -> int:
        return len(self.indices)

    @property
    def value(self) -> float:
        """The headline score, which `task.metric` names."""
        return self.metrics.summary()[self.task.metric]

    def summary(self) -> dict[str, Any]:
        """The scores of the whole, by the names that results give them."""
        scores = self.metrics.summary() | {f"one_view_{self.task.metric}": self.one_view}
        return {"task": self.task.name, "split": self.split, "total": self.total, **scores}


def evaluate(
    classifier: Classifier,
    split: Split,
    progress: Progress = SILENT,
    *,
    keep_copies: bool = False,
    also_seen: np.ndarray | None = None,
    thresholds: Thresholds = DEFAULT_THRESHOLDS,
) -> Evaluation:
    """Score `split`, whose labels count the classifier's classes.

    Copies of the pictures that the classifier was trained on are left out, unless `keep_copies`.
    So are those at the places `also_seen`.
    """
    indices = np.arange(len(split)) if keep_copies else unseen(classifier, split)
    indices = indices if also_seen is None else np.setdiff1d(indices, also_seen)
    if not len(indices):
        raise UserError(
            f"The model was trained on all {len(split):,} of these pictures, or on copies of them, "
            "so their score says little.\n"
            "Give pictures that it has not seen, or ask for this score with --split train."
        )
    postprocessor = classifier.postprocessor(thresholds)
    batches = score_split(classifier, split.subset(indices), "Scoring", progress)
    outputs = ((s.logits, s.one_view_logits, postprocessor(s.logits, s.descriptors).unsure) for s in batches)
    return gathered(classifier, split, indices, outputs)


def evaluation_of(classifier: Classifier, split: Split, indices: np.ndarray, outputs: Tensor) -> Evaluation:
    """The evaluation of `outputs` that are already known, for the pictures at `indices`."""
    return gathered(
        classifier, split, indices, [(outputs, outputs, torch.zeros(len(outputs), dtype=torch.bool))]
    )


def score_split(
    classifier: Classifier, split: Split, description: str, progress: Progress
) -> Iterator[Scores]:
    """The scores of the pictures, a batch at a time."""
    scorer = classifier.scorer
    pictures = split.pictures(classifier.preprocessing, progress)
    score = scorer.expect(len(split), progress)
    with progress.task(description, len(split), "images") as advance:
        for start in range(0, len(split), scorer.lean_batch_size):
            scores = score(pictures[start : start + scorer.lean_batch_size])
            advance(len(scores.logits))
            yield scores


def gathered(
    classifier: Classifier,
    split: Split,
    indices: np.ndarray,
    batches: Iterable[tuple[Tensor, Tensor, Tensor]],
) -> Evaluation:
    """Keep only what the metrics need of batches of (outputs, one view's outputs, unsure)."""
    task, labels = classifier.task, split.labels[indices]
    parts, done = [], 0
    for *outputs, unsure in batches:
        truth = labels[done : done + len(unsure)]
        parts.append([unsure, *(task.metrics(task.read(one), truth, classifier.classes) for one in outputs)])
        done += len(unsure)
    doubts, *both = zip(*parts, strict=True)
    metrics, one_view = map(Metrics.joined, both)
    return Evaluation(
        split.name,
        task,
        classifier.calibration is not None,
        len(split) - len(indices),
        indices,
        split.fingerprints[indices],
        torch.cat(doubts).numpy(),
        metrics,
        one_view.summary()[task.metric],
    )
