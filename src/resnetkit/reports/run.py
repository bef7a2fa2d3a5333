"""A finished run's `report.html`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from PIL import Image

from resnetkit.reports import run_charts
from resnetkit.reports.confusion import confusion
from resnetkit.reports.pages import render
from resnetkit.tasks.base import Mistake
from resnetkit.tasks.regression import RegressionMetrics
from resnetkit.tasks.single_label import SingleLabelMetrics

if TYPE_CHECKING:
    from resnetkit.inference import Evaluation

CLASSES_IN_VIEW = 16  # a longer table scrolls, and starts with the weakest classes


@dataclass(frozen=True)
class Example:
    """A mistake with its picture."""

    name: str
    split: str
    mistake: Mistake
    picture: Image.Image
    overlay: Image.Image | None = None  # the activation map of the answer


@dataclass(frozen=True, kw_only=True)
class RunReport:
    title: str
    model: str
    seconds: float
    evaluation: Evaluation
    views: int
    records: run_charts.Records
    mistakes: Sequence[Example]
    suspects: Sequence[Example]  # the likeliest wrong labels
    searched: Sequence[str]  # the splits that were searched for them
    notes: Sequence[str]
    settings: Mapping[str, Any]
    private: Sequence[str] = ()  # paths whose folders the page must not name


def run_page(report: RunReport) -> str:
    evaluation, metrics = report.evaluation, report.evaluation.metrics
    per_class, weakest_first = list(metrics.per_class), False
    parts: dict[str, Any] = {"priced": [s for s in per_class if s.name in report.settings.get("recall", ())]}
    if isinstance(metrics, RegressionMetrics):
        parts["scatter_charts"] = run_charts.scatter_charts(metrics)
    else:
        if weakest_first := len(per_class) > CLASSES_IN_VIEW:
            per_class.sort(key=lambda score: (not score.support, score.support and score.recall))
        parts["threshold_charts"] = run_charts.threshold_charts(metrics, per_class)
    if isinstance(metrics, SingleLabelMetrics):
        parts["confusion"] = confusion(metrics.classes, metrics.labels, metrics.predicted)
        parts["confidence_charts"] = [
            run_charts.reliability_chart(metrics),
            run_charts.answered_chart(metrics, evaluation.unsure),
        ]
    return render(
        f"run-{evaluation.task.name}.html",
        report.private,
        **vars(report),
        **parts,
        scores=evaluation.summary(),
        tuned=evaluation.calibrated and evaluation.split != "test",
        per_class=per_class,
        weakest_first=weakest_first,
        training_charts=run_charts.training_charts(report.records, evaluation.task.metric),
    )
