"""A finished run's `report.html`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from PIL import Image

from resnetkit.reports.confusion import confusion
from resnetkit.reports.pages import render
from resnetkit.reports.run_charts import Records, answered_chart, reliability_chart, training_charts

if TYPE_CHECKING:
    from resnetkit.inference import Evaluation

CLASSES_IN_VIEW = 16  # a longer table scrolls, and starts with the weakest classes


@dataclass(frozen=True)
class Mistake:
    """An image whose label and answer differ."""

    name: str
    split: str
    label: str
    answer: str
    confidence: float  # the probability of the answer
    label_probability: float
    picture: Image.Image
    overlay: Image.Image | None = None  # the activation map of the answer


@dataclass(frozen=True, kw_only=True)
class RunReport:
    title: str
    model: str
    seconds: float
    evaluation: Evaluation
    views: int
    records: Records
    mistakes: Sequence[Mistake]
    suspects: Sequence[Mistake]  # the likeliest wrong labels
    searched: Sequence[str]  # the splits that were searched for them
    notes: Sequence[str]
    settings: Mapping[str, Any]


def run_page(report: RunReport) -> str:
    evaluation = report.evaluation
    per_class = list(evaluation.per_class)
    many = len(per_class) > CLASSES_IN_VIEW
    if many:
        per_class.sort(key=lambda score: (not score.support, score.support and score.recall))
    return render(
        "run.html",
        **vars(report),
        per_class=per_class,
        weakest_first=many,
        confusion=confusion(evaluation.classes, evaluation.labels, evaluation.predicted),
        training_charts=training_charts(report.records),
        confidence_charts=[reliability_chart(evaluation), answered_chart(evaluation)],
    )
