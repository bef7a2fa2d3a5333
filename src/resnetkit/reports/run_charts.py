"""A run's charts: how training went, what thresholds cost, and how far its answers can be believed."""

from collections.abc import Mapping, Sequence
from itertools import batched, pairwise
from typing import Any

import numpy as np

from resnetkit.reports.charts import BLUE, GREY, ORANGE, Axis, Chart, Series, palette
from resnetkit.support.text import printable
from resnetkit.tasks import Metrics
from resnetkit.tasks.curves import ClassScore
from resnetkit.tasks.regression import RegressionMetrics
from resnetkit.tasks.single_label import SingleLabelMetrics
from resnetkit.tasks.wording import metric_name

Records = Sequence[Mapping[str, Any]]
SHARE_STEPS = 200
FEW = 10  # images; the accuracy of fewer is mostly chance
CURVES_IN_A_CHART, MOST_CURVES, MOST_SCATTERS = 8, 48, 12
MOST_POINTS = 1500  # in a scatter plot, which keeps the page small


def training_charts(records: Records, metric: str) -> list[Chart]:
    """Loss and the headline score against the epoch. A lone point is no curve, and gets no chart."""

    def curves(key: str) -> list[Series]:
        found = []
        for label, name, colour in (("training", key, BLUE), ("validation", f"validation_{key}", ORANGE)):
            points = [(record["epoch"], record[name]) for record in records if name in record]
            if points:
                x, y = zip(*points, strict=True)
                found.append(Series(label, x, y, colour, "points" if len(x) <= 20 else "line"))
        return found

    x = Axis("epoch", limits=(0, None))
    y = Axis(metric_name(metric).lower(), "linear" if metric.endswith("error") else "percent")
    ends = [one["epoch"] for one, after in pairwise(records) if one.get("phase") != after.get("phase")]
    phases = " ".join(f"Another phase of training begins after epoch {epoch:g}." for epoch in ends)
    caption = phases and f"{phases} The notes above say whether its result was kept."
    charts = [
        Chart("Loss", x, Axis("loss", limits=(0, None)), curves("loss"), caption),
        Chart(metric_name(metric), x, y, curves(metric), caption),
    ]
    return [chart for chart in charts if sum(np.size(series.x) for series in chart.series) > 1]


def threshold_charts(metrics: Metrics, scores: Sequence[ClassScore]) -> list[Chart]:
    """ROC and precision-recall curves, with a mark where the model's own threshold lies."""
    curves = metrics.curves()
    scores = [score for score in scores if score.roc_auc is not None][:MOST_CURVES]
    if isinstance(metrics, SingleLabelMetrics):  # Of two classes, one's curves follow from the other's.
        scores = sorted(scores, key=lambda score: (score.threshold is None, score.support))[:1]
    recall, alarms, precision = (
        Axis(n, "percent", (-0.02, 1.03)) for n in ("recall", "false alarms", "precision")
    )
    charts = []
    for group in batched(scores, CURVES_IN_A_CHART, strict=False):
        roc, precise = [Series("", (0, 1), (0, 1), GREY, "dashed")], list[Series]()
        for score, colour in zip(group, palette(len(group)), strict=True):
            curve, name = curves[score.name], printable(score.name)
            roc += [
                Series(
                    f"{score.roc_auc:.1%} {name}",
                    np.r_[0, curve.false_alarm_rate],
                    np.r_[0, curve.recall],
                    colour,
                ),
                Series("", np.array([score.false_alarm_rate]), np.array([score.recall]), colour, "marks"),
            ]
            precise += [
                Series(f"{score.average_precision:.1%} {name}", curve.recall, curve.precision, colour),
                Series("", np.array([score.recall]), np.array([score.precision], float), colour, "marks"),
            ]
        columns = 3 if max(len(score.name) for score in group) <= 10 else 1
        charts += [
            Chart("ROC curve, and its area", alarms, recall, roc, legend_columns=columns),
            Chart("Precision and recall, and the area", recall, precision, precise, legend_columns=columns),
        ]
    return charts


def scatter_charts(metrics: RegressionMetrics) -> list[Chart]:
    """Each number as predicted against its true value."""
    charts, step = [], -(-metrics.total // MOST_POINTS)
    for index, name in enumerate(metrics.classes[:MOST_SCATTERS]):
        true, said, covered = (a[::step, index] for a in (metrics.labels, metrics.predicted, metrics.covered))
        ends = [min(true.min(), said.min()), max(true.max(), said.max())]
        series = [
            Series("ideal", ends, ends, GREY, "dashed"),
            Series("inside the 90% interval", true[covered], said[covered], BLUE, "cloud"),
            Series("outside", true[~covered], said[~covered], ORANGE, "cloud"),
        ]
        if not metrics.task.margin:
            series[1:] = [Series("", true, said, BLUE, "cloud")]
        caption = f"It shows one picture in {step}." if step > 1 else ""
        charts.append(Chart(printable(name), Axis("true"), Axis("predicted"), series, caption))
    return charts


def reliability_chart(metrics: SingleLabelMetrics) -> Chart:
    bins = [(one.confidence, one.accuracy, one.count) for one in metrics.reliability()]
    confidence, accuracy, count = np.transpose(bins)
    many = count >= FEW
    series = [
        Series("ideal", (0, 1), (0, 1), GREY, "dashed"),
        Series(f"{FEW} images or more", confidence[many], accuracy[many], BLUE, "points"),
        Series("fewer", confidence[~many], accuracy[~many], GREY, "marks"),
    ]
    return Chart(
        "Reliability",
        Axis("probability of the answer", "percent", (0, 1.02)),
        Axis("right answers", "percent", (-0.02, 1.03)),
        [one for one in series if np.size(one.x)],
        "Below the dashed line the model is too sure of itself, and above it too modest. The point "
        f"at {confidence[count.argmax()]:.0%} stands for {count.max() / count.sum():.0%} of the images.",
    )


def accuracy_by_share(metrics: SingleLabelMetrics) -> tuple[np.ndarray, np.ndarray]:
    """Shares of the images, the surest first, and the accuracy on each share."""
    surest_first = np.argsort(-metrics.confidence, kind="stable")
    right_so_far = np.cumsum(metrics.right[surest_first])
    answered = np.unique(np.ceil(np.arange(1, SHARE_STEPS + 1) * metrics.total / SHARE_STEPS).astype(int))
    return answered / metrics.total, right_so_far[answered - 1] / answered


def answered_chart(metrics: SingleLabelMetrics, unsure: np.ndarray) -> Chart:
    series = [Series("the surest answers first", *accuracy_by_share(metrics))]
    caption = "What accuracy is left to gain by declining the least sure answers."
    sure = ~unsure
    if sure.any():
        share, accuracy = sure.mean(), metrics.right[sure].mean()
        series.append(Series("all but the unsure", [share], [accuracy], ORANGE, "marks"))
        caption = f"The model is sure of {share:.1%} of these images, and right on {accuracy:.1%} of those."
    x, y = Axis("share answered", "percent", (0, 1.02)), Axis("right answers", "percent")
    return Chart("Accuracy against share answered", x, y, series, caption)
