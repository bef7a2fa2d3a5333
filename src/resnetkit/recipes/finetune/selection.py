"""Whether trained layers are worth keeping, by their score on validation pictures."""

import numpy as np

from resnetkit.data import Dataset
from resnetkit.inference import Classifier
from resnetkit.recipes.base import WATCHED_IMAGES, outputs_and_targets
from resnetkit.support.progress import Progress

PARTS = 10  # The spread between so many parts of the pictures shows what chance can do.


def scores_by_part(classifier: Classifier, dataset: Dataset, progress: Progress) -> np.ndarray:
    """The task's score on each part of the validation pictures. It is empty if they are too few."""
    validation, task = dataset.splits.get("validation", dataset.train), classifier.task
    split = validation.subset(~validation.copies_of(dataset.train.fingerprints)).sample(WATCHED_IMAGES)
    if len(split) < PARTS:
        return np.empty(0)
    outputs, targets = outputs_and_targets(classifier, split, progress)
    order = np.argsort(split.strata, kind="stable")
    parts = (order[first::PARTS] for first in range(PARTS))
    return np.array([task.score(outputs[part], targets[part]) for part in parts])


def is_clearly_worse(after: np.ndarray, before: np.ndarray) -> bool:
    """By more than one standard error.

    A tie goes to the trained layers. Where photos come in bursts, both models get nearly all of the
    validation pictures right, and the one that has learnt from crops does far better on new photos.
    """
    losses = before - after
    return len(losses) > 0 and bool(losses.mean() > losses.std(ddof=1) / len(losses) ** 0.5)
