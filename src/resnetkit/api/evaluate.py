"""`resnet evaluate`: a model's score on labelled pictures that it was not trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from resnetkit.api.loading import Model, load
from resnetkit.api.training_data import new_copies, open_for
from resnetkit.data import DataOptions, Split
from resnetkit.data.sources.options import Column, Columns
from resnetkit.inference import Classifier, Evaluation
from resnetkit.inference.evaluation import scores
from resnetkit.inference.evaluation.splits import choose_split
from resnetkit.inference.prediction.confidence import DEFAULT_THRESHOLDS, Thresholds
from resnetkit.support.console import ConsoleProgress
from resnetkit.support.progress import Progress
from resnetkit.tasks.curves import ClassScore
from resnetkit.tasks.regression import NumberScore
from resnetkit.tasks.wording import Answer


@dataclass(frozen=True)
class Mistake:
    path: str
    label: Answer
    predicted: Answer
    probability: float | None  # of the predicted class, or of the label that is furthest off


@dataclass(frozen=True)
class Score:
    """What every task reports. Each has a subclass with its own scores."""

    task: str
    split: str
    total: int
    views: int
    calibrated: bool
    unsure: float  # the share of the pictures
    seen_in_training: bool  # the run used pictures of this score, to learn from or to validate
    skipped: int  # the next two together
    training_copies: int
    left_out: list[dict[str, str]]  # unreadable files, and pictures of classes that the model never saw
    per_class: Sequence[ClassScore | NumberScore]
    wrong: list[Mistake]  # the worst first


@dataclass(frozen=True)
class SingleLabelScore(Score):
    accuracy: float
    interval: tuple[float, float]  # 95%
    balanced_accuracy: float
    correct: int
    one_view_accuracy: float
    calibration_error: float


@dataclass(frozen=True)
class MultiLabelScore(Score):
    mean_average_precision: float
    one_view_mean_average_precision: float
    mean_f1: float
    exact_match: float  # the share of the pictures whose every label is right


@dataclass(frozen=True)
class RegressionScore(Score):
    mean_absolute_error: float
    one_view_mean_absolute_error: float
    baseline_error: float  # that of always guessing the median of the training labels
    r_squared: float | None
    coverage: float | None  # the share of the labels that lie in their 90% interval


_SCORES = {"single-label": SingleLabelScore, "multi-label": MultiLabelScore, "regression": RegressionScore}


def evaluate(
    model: Model,
    data: Any,
    split: str | None = None,
    *,
    threshold: float | None = None,
    familiarity: float = DEFAULT_THRESHOLDS.familiarity,
    file_column: Column | None = None,
    label_column: Columns | None = None,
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
    found = scores.evaluate(
        classifier, pictures, progress, keep_copies=name == "train", also_seen=copies, thresholds=thresholds
    )

    return score_of(classifier, pictures, replace(found, split=name))


def score_of(classifier: Classifier, pictures: Split, found: Evaluation) -> Score:
    dataset = pictures.dataset
    problems = [
        problem for problem in (*dataset.unreadable, *dataset.left_out) if problem.split == pictures.name
    ]
    left_out = [{"path": problem.path, "error": problem.cause} for problem in problems]
    used = [prints for key, prints in classifier.fingerprints.items() if key in ("train", "validation")]
    names = pictures.names
    mistakes = ((names[found.indices[row]], found.metrics.mistake(row)) for row in found.metrics.mistakes())
    return _SCORES[found.task.name](
        **found.summary(),
        views=classifier.views.count,
        calibrated=found.calibrated,
        unsure=float(found.unsure.mean()),
        seen_in_training=any(np.isin(pictures.fingerprints[found.indices], p).mean() > 0.5 for p in used),
        skipped=found.training_copies + len(left_out),
        training_copies=found.training_copies,
        left_out=left_out,
        per_class=found.metrics.per_class,
        wrong=[Mistake(path, one.label, one.predicted, one.probability) for path, one in mistakes],
    )
