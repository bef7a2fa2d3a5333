"""A run's charts: how training went, and how far its confidence can be believed."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from resnetkit.reports.charts import BLUE, GREY, ORANGE, Axis, Chart, Series

if TYPE_CHECKING:
    from resnetkit.inference import Evaluation

Records = Sequence[Mapping[str, Any]]
SHARE_STEPS = 200
FEW = 10  # images; the accuracy of fewer is mostly chance


def training_charts(records: Records) -> list[Chart]:
    """Loss and accuracy against the epoch."""

    def curves(key: str) -> list[Series]:
        found = []
        for label, name, colour in (("training", key, BLUE), ("validation", f"validation_{key}", ORANGE)):
            points = [(record["epoch"], record[name]) for record in records if name in record]
            if points:
                x, y = zip(*points, strict=True)
                found.append(Series(label, x, y, colour, "points" if len(x) <= 20 else "line"))
        return found

    x = Axis("epoch", limits=(0, None))
    ends = [one["epoch"] for one, after in pairwise(records) if one.get("phase") != after.get("phase")]
    phases = " ".join(f"Another phase of training begins after epoch {epoch:g}." for epoch in ends)
    caption = phases and f"{phases} The notes above say whether its result was kept."
    charts = [
        Chart("Loss", x, Axis("cross-entropy", limits=(0, None)), curves("loss"), caption),
        Chart("Accuracy", x, Axis("right answers", "percent"), curves("accuracy"), caption),
    ]
    return [chart for chart in charts if chart.series]


def reliability_chart(evaluation: Evaluation) -> Chart:
    bins = [(one.confidence, one.accuracy, one.count) for one in evaluation.reliability()]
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


def accuracy_by_share(evaluation: Evaluation) -> tuple[np.ndarray, np.ndarray]:
    """Shares of the images, the surest first, and the accuracy on each share."""
    surest_first = np.argsort(-evaluation.confidence, kind="stable")
    right_so_far = np.cumsum(evaluation.right[surest_first])
    answered = np.unique(np.ceil(np.arange(1, SHARE_STEPS + 1) * evaluation.total / SHARE_STEPS).astype(int))
    return answered / evaluation.total, right_so_far[answered - 1] / answered


def answered_chart(evaluation: Evaluation) -> Chart:
    series = [Series("the surest answers first", *accuracy_by_share(evaluation))]
    caption = "What accuracy is left to gain by declining the least sure answers."
    sure = ~evaluation.unsure
    if sure.any():
        share, accuracy = sure.mean(), evaluation.right[sure].mean()
        series.append(Series("all but the unsure", [share], [accuracy], ORANGE, "marks"))
        caption = f"The model is sure of {share:.1%} of these images, and right on {accuracy:.1%} of those."
    x, y = Axis("share answered", "percent", (0, 1.02)), Axis("right answers", "percent")
    return Chart("Accuracy against share answered", x, y, series, caption)
