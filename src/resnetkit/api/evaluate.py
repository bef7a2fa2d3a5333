"""`resnet evaluate`: a model's score on labelled pictures that it was not trained on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from resnetkit.api.loading import Model, load
from resnetkit.api.training_data import new_copies, open_for
from resnetkit.data import DataOptions
from resnetkit.inference import evaluation as scoring
from resnetkit.inference.confidence import DEFAULT_THRESHOLDS, Thresholds
from resnetkit.inference.evaluation import ClassScore
from resnetkit.inference.selection import choose_split
from resnetkit.support.console import ConsoleProgress
from resnetkit.support.progress import Progress


@dataclass(frozen=True)
class Mistake:
    path: str
    label: str
    predicted: str
    probability: float


@dataclass(frozen=True)
class Score:
    split: str
    accuracy: float
    interval: tuple[float, float]  # 95%
    balanced_accuracy: float
    correct: int
    total: int
    views: int
    one_view_accuracy: float
    calibrated: bool
    calibration_error: float
    unsure: float  # the share of the pictures
    seen_in_training: bool  # the run used pictures of this score, to learn from or to validate
    skipped: int  # the next two together
    training_copies: int
    left_out: list[dict[str, str]]  # unreadable files, and pictures of classes that the model never saw
    per_class: list[ClassScore]
    wrong: list[Mistake]  # the most confident first


def evaluate(
    model: Model,
    data: Any,
    split: str | None = None,
    *,
    threshold: float | None = None,
    familiarity: float = DEFAULT_THRESHOLDS.familiarity,
    file_column: str | int | None = None,
    label_column: str | int | None = None,
    class_depth: int | None = None,
    device: str = "auto",
    progress: Progress | None = None,
) -> Score:
    """Score `model` on a split of `data`: by default test, then validation, then all of it.

    Copies of the model's training pictures are left out and counted, unless `split` is "train".
    """
    progress = progress or ConsoleProgress()
    thresholds = Thresholds(threshold, familiarity)
    options = DataOptions(file_column, label_column, class_depth)
    classifier = load(model, device=device, progress=progress)
    dataset = classifier.labelling(open_for(classifier, data, options, progress), progress)
    name, pictures = choose_split(classifier, dataset, split)
    copies = None if name == "train" else new_copies(classifier, pictures, progress)
    found = scoring.evaluate(
        classifier, pictures, progress, keep_copies=name == "train", also_seen=copies, thresholds=thresholds
    )

    problems = [
        problem for problem in (*dataset.unreadable, *dataset.left_out) if problem.split == pictures.name
    ]
    left_out = [{"path": problem.path, "error": problem.cause} for problem in problems]
    used = [prints for key, prints in classifier.fingerprints.items() if key in ("train", "validation")]
    mistakes = sorted(np.flatnonzero(~found.right), key=lambda row: -found.confidence[row])
    names, classes = pictures.names, classifier.classes
    return Score(
        split=name,
        accuracy=found.accuracy,
        interval=found.interval,
        balanced_accuracy=found.balanced_accuracy,
        correct=found.correct,
        total=found.total,
        views=classifier.views.count,
        one_view_accuracy=found.one_view_accuracy,
        calibrated=found.calibrated,
        calibration_error=found.calibration_error,
        unsure=float(found.unsure.mean()),
        seen_in_training=any(np.isin(pictures.fingerprints[found.indices], p).mean() > 0.5 for p in used),
        skipped=found.training_copies + len(left_out),
        training_copies=found.training_copies,
        left_out=left_out,
        per_class=found.per_class,
        wrong=[
            Mistake(
                names[found.indices[row]],
                classes[found.labels[row]],
                classes[found.predicted[row]],
                float(found.confidence[row]),
            )
            for row in mistakes
        ],
    )
