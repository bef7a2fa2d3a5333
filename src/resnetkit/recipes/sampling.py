"""Defaults that several recipes share, for which pictures are held out and how the rest are drawn."""

import math
from typing import Any

from resnetkit.data import Dataset


def holdout_for(dataset: Dataset) -> dict[str, Any]:
    """Few pictures where they only calibrate the model, and more where they also give its score."""
    return {"holdout": 0.1, "holdout_limit": 1000} if "test" in dataset.splits else {"holdout": 0.15}


def as_published(dataset: Dataset) -> dict[str, Any]:
    """Train on every picture, unless none would be left to score, and keep the last weights as they are."""
    unsplit = list(dataset.splits) == ["train"]
    return {"size": dataset.preprocessing.size, "holdout": 0.15 if unsplit else 0.0, "calibrate": False}


def balance_for(dataset: Dataset) -> float:
    """None up to 3 to 1. Past that, enough to draw the rarest class half as often as the commonest."""
    counts = dataset.train.counts()
    ratio = counts.max() / counts.min()
    return round(1 - math.log(2) / math.log(ratio), 2) if ratio > 3 else 0.0
