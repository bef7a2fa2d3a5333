"""`resnet calibrate`: new thresholds or intervals for a model, without training."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from resnetkit import inference
from resnetkit.api.evaluate import Score, score_on
from resnetkit.api.loading import Model, load
from resnetkit.api.training_data import new_copies, open_for, training_source
from resnetkit.data import DataOptions, Dataset
from resnetkit.data.sources.options import Column, Columns
from resnetkit.inference import Classifier
from resnetkit.inference.evaluation.splits import splits_for
from resnetkit.support.console import ConsoleProgress
from resnetkit.support.errors import UserError
from resnetkit.support.files import refuse_existing
from resnetkit.support.progress import Progress


@dataclass(frozen=True)
class Calibrated:
    path: Path  # the model file that was written
    score: Score  # on the test split, or else on the pictures that it was calibrated on


def calibrate(
    model: Model,
    data: Any = None,
    *,
    recall: Mapping[str, float] | None = None,
    out: str | PathLike[str] | None = None,
    file_column: Column | None = None,
    label_column: Columns | None = None,
    class_depth: int | None = None,
    device: str = "auto",
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Calibrated:
    """Fit the temperature and the thresholds or intervals to the validation pictures of `data`.

    `recall` names classes, each with the share of its pictures that must be found. `data` is by default the
    run's own. The model goes to `out`; without that, the run's model, result and report are rewritten.
    """
    progress, recall = progress or ConsoleProgress(), recall or {}
    options = DataOptions(file_column, label_column, class_depth)
    if out is None:
        raise UserError("Give --out, the name of the new model file.")
    refuse_existing(out, overwrite)
    classifier = load(model, device=device, progress=progress)
    classifier.task.check_recall(recall, classifier.classes)
    if data is None and (data := training_source(classifier)) is None:
        raise UserError("Name the labelled pictures to calibrate on.")
    dataset = classifier.labelling(open_for(classifier, data, options, progress), progress)
    classifier = _calibrated(classifier, dataset, recall, progress)
    classifier.save(out)
    return Calibrated(Path(out), score_on(classifier, dataset, progress))


def _calibrated(
    classifier: Classifier, dataset: Dataset, recall: Mapping[str, float], progress: Progress
) -> Classifier:
    """Test pictures are never used, so that their score stays honest."""
    splits = splits_for(classifier, dataset)
    validation = splits.get("validation", splits.get("all"))
    if validation is None or validation.name == "test":
        raise UserError(f"{dataset.name} has no validation split. Give pictures that are in no other split.")
    validation = validation.subset(
        np.setdiff1d(inference.unseen(classifier, validation), new_copies(classifier, validation, progress))
    )
    if not len(validation):
        raise UserError("The model was trained on all of these pictures. Give some that it has not seen.")
    train = splits.get("train") if "validation" in splits else None
    classifier, _ = inference.calibrate(classifier, validation, train, progress, recall)
    used = np.union1d(
        classifier.fingerprints.get("validation", validation.fingerprints), validation.fingerprints
    )
    return replace(classifier, fingerprints={**classifier.fingerprints, "validation": used})
