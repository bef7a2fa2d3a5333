"""Answers and scores as a person would write them."""

from collections.abc import Mapping, Sequence
from typing import Any

type Answer = str | Sequence[str] | Mapping[str, float]  # a class, some labels, or numbers by name

METRICS = ("accuracy", "mean_average_precision", "mean_absolute_error")  # each task's headline score


def figure(value: float | None) -> str:
    """Four significant digits, but all the digits before the point."""
    if value is None:
        return "n/a"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def words(answer: Answer) -> str:
    if isinstance(answer, str):
        return answer
    if not isinstance(answer, Mapping):
        return ", ".join(answer) or "no label"
    return ", ".join(f"{name} " * (len(answer) > 1) + figure(value) for name, value in answer.items())


def metric_name(metric: str) -> str:
    return metric.replace("_", " ").capitalize()


def metric_value(metric: str, value: float, digits: int = 1) -> str:
    """An error is in the user's units, and every other score is a share."""
    return figure(value) if metric.endswith("error") else f"{value:.{digits}%}"


def headline(summary: Mapping[str, Any]) -> list[str]:
    """The main score of an evaluation's `summary`, and a line that puts it in context."""
    which = "pictures" if summary["split"] == "all" else f"{summary['split']} pictures"
    total = f"{summary['total']:,} {which}"
    if "accuracy" in summary:
        low, high = summary["interval"]
        return [
            f"Accuracy {summary['accuracy']:.2%}: {summary['correct']:,} of {total}",
            f"95% interval {low:.1%} to {high:.1%}; balanced accuracy {summary['balanced_accuracy']:.2%}",
        ]
    if "mean_average_precision" in summary:
        return [
            f"Mean average precision {summary['mean_average_precision']:.2%} on {total}",
            f"Mean F1 {summary['mean_f1']:.1%}; every label is right in {summary['exact_match']:.1%} of them",
        ]
    context = [f"Always guessing the median gives {figure(summary['baseline_error'])}"]
    if summary["r_squared"] is not None:
        context.append(f"R squared {summary['r_squared']:.3f}")
    if summary["coverage"] is not None:
        context.append(f"the 90% interval holds {summary['coverage']:.1%} of the labels")
    return [f"Mean absolute error {figure(summary['mean_absolute_error'])} on {total}", "; ".join(context)]


def price_of_recall(score: Any) -> str:
    """What the threshold of a `ClassScore` catches, and what that costs."""
    found = "has no pictures here" if score.recall is None else f"is found {score.recall:.1%} of the time"
    share = "" if score.false_alarm_rate is None else f", {score.false_alarm_rate:.1%} of the other pictures"
    alarms = f"{score.false_alarms:,} false alarm{'s' * (score.false_alarms != 1)}"
    return f"At a threshold of {score.threshold:.3g}, {score.name} {found}. The price is {alarms}{share}."


def folds_in_words(metric: str, folds: Mapping[str, Any]) -> str:
    """A cross-validation's `scores`, with their `mean` and `std`."""
    mean, std, *each = (metric_value(metric, v) for v in (folds["mean"], folds["std"], *folds["scores"]))
    spread = f"standard deviation {std} ({', '.join(each)})"
    return f"{metric_name(metric)} over {len(each)} folds: mean {mean}, {spread}"
