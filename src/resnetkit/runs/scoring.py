"""Calibrates a trained model, and scores it once."""

from dataclasses import replace

import numpy as np

from resnetkit.data import Dataset, Split
from resnetkit.inference import Classifier, Evaluation, calibrate, evaluate, unseen
from resnetkit.inference.classifier import COPIES
from resnetkit.runs.config import RunConfig
from resnetkit.support.progress import Progress
from resnetkit.support.text import counted


def with_fingerprints(classifier: Classifier, dataset: Dataset) -> Classifier:
    """The classifier, with a record of which pictures were in which split."""
    fingerprints = {name: split.fingerprints for name, split in dataset.splits.items()}
    others = Split("", dataset, np.setdiff1d(dataset.rows, dataset.train.rows))
    fingerprints[COPIES] = others.fingerprints[others.copies_of(fingerprints["train"])]
    return replace(classifier, fingerprints=fingerprints)


def score(
    classifier: Classifier, dataset: Dataset, config: RunConfig, progress: Progress
) -> tuple[Classifier, dict[str, Evaluation]]:
    """The final model, and its scores by split. The last of them is the run's result."""
    splits, scores = dataset.splits, {}
    classifier = with_fingerprints(classifier, dataset)
    classifier.scorer.may_accelerate = config.accelerate
    new = {name: len(unseen(classifier, split)) for name, split in splits.items() if name != "train"}
    if config.recipe.calibrate and (new.get("validation") or (config.recall and "validation" in new)):
        validation = splits["validation"]
        classifier, scores["validation"] = calibrate(
            classifier, validation, dataset.train, progress, config.recall
        )
    elif config.recipe.calibrate:
        progress.note("The model is not calibrated, since there are no validation pictures.")
    final = next((name for name in ("test", "validation") if new.get(name)), "train")
    if final == "train":
        progress.note("No picture was held out, so the score is on the training pictures, and too hopeful.")
    if final not in scores:
        scores[final] = evaluate(classifier, splits[final], progress, keep_copies=final == "train")
    for name, count in new.items():
        if copies := len(splits[name]) - count:
            progress.note(f"Not scored: {counted(copies, f'{name} picture')} that the model was trained on.")
    return classifier, scores
