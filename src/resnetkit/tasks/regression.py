"""Regression: each picture has one or several numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from resnetkit.support.errors import UserError
from resnetkit.tasks.base import Metrics, Mistake, Reading, Task
from resnetkit.tasks.curves import conformal_rank

COVERAGE = 0.9
SQUARED_WITHIN = 0.25  # standard deviations. Beyond, the loss is linear, so one wild label pulls no harder.
SUSPICIOUS = 5  # times the mean absolute error


@dataclass(frozen=True)
class Regression(Task):
    """The network gives standard scores. Answers are in the user's units, and within the labels' range.

    Each field has an entry for each number, and all but `margin` describe the training labels.
    """

    name: Literal["regression"] = "regression"
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    median: tuple[float, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    margin: tuple[float, ...] = ()  # how far the 90% interval reaches to either side

    metric: ClassVar[str] = "mean_absolute_error"
    nouns: ClassVar[tuple[str, str]] = ("number", "numbers")

    @classmethod
    def for_labels(cls, labels: np.ndarray) -> Self:
        """Until it is calibrated, the interval is the whole range."""
        low, high = labels.min(0), labels.max(0)
        std = np.where(high > low, labels.std(0), 1)
        columns = (labels.mean(0), std, np.median(labels, 0), low, high, high - low)
        return cls("regression", *(tuple(column.tolist()) for column in columns))

    def targets(self, labels: np.ndarray) -> np.ndarray:
        return ((labels - self.mean) / self.std).astype(np.float32)

    def loss(self, smoothing: float = 0.0, weights: Tensor | None = None) -> nn.Module:
        if weights is not None:
            raise UserError("Class weights are for classes and labels, and these pictures have numbers.")
        return nn.SmoothL1Loss(beta=SQUARED_WITHIN)

    def measure(self, outputs: Tensor, targets: Tensor) -> float:
        return float(self._errors(outputs, targets).mean())

    def score(self, outputs: Tensor, targets: Tensor) -> float:
        """In standard deviations, so that a number in large units does not drown the others."""
        return -float((self._errors(outputs, targets) / self.std).mean())

    def calibrated(self, outputs: Tensor, labels: np.ndarray) -> Self:
        """The margin is the error that 90% of new pictures stay within (split conformal prediction)."""
        errors = np.sort(abs(self.read(outputs)["values"].numpy() - labels), axis=0)
        return replace(self, margin=tuple(errors[conformal_rank(COVERAGE, len(errors)) - 1].tolist()))

    def check_recall(self, recall: Mapping[str, float], classes: Sequence[str]) -> None:
        if recall:
            raise UserError("A recall is for classes and labels, and this model gives numbers.")

    def with_recall(
        self, recall: Mapping[str, float], classes: Sequence[str], outputs: Tensor, labels: np.ndarray
    ) -> Self:
        self.check_recall(recall, classes)
        return self

    def read(self, outputs: Tensor) -> Reading:
        """In float64, in which a label at the end of the range lies inside an interval that ends there."""
        fields = (self.mean, self.std, self.low, self.high, self.margin)
        mean, std, low, high, margin = (torch.tensor(field, dtype=torch.float64) for field in fields)
        values = (outputs.double() * std + mean).maximum(low).minimum(high)
        ends = [(values - margin).maximum(low), (values + margin).minimum(high)]
        return {"values": values, "intervals": torch.stack(ends, 2)}

    def unsquashed(self, reading: Reading) -> Tensor:
        return (
            torch.cat([reading["values"][..., None], reading["intervals"]], 2)
            / torch.tensor(self.std)[:, None]
        )

    def predicted(self, reading: Reading) -> np.ndarray:
        return reading["values"].numpy()

    def confidence(self, reading: Reading) -> Tensor:
        """A number is never ambiguous, since its interval says how far to trust it."""
        return 1 - reading["values"].isnan().any(1).float()

    def answers(self, reading: Reading, classes: Sequence[str], top: int) -> list[dict[str, Any]]:
        return [
            {
                "values": dict(zip(classes, values, strict=True)),
                "intervals": dict(zip(classes, map(tuple, intervals), strict=True)),
            }
            for values, intervals in zip(
                reading["values"].tolist(), reading["intervals"].tolist(), strict=True
            )
        ]

    def metrics(self, reading: Reading, labels: np.ndarray, classes: Sequence[str]) -> RegressionMetrics:
        values, (lower, upper) = reading["values"].numpy(), reading["intervals"].permute(2, 0, 1).numpy()
        return RegressionMetrics(tuple(classes), labels, values, (lower <= labels) & (labels <= upper), self)

    def _errors(self, outputs: Tensor, targets: Tensor) -> np.ndarray:
        labels = targets.cpu().numpy() * np.array(self.std) + self.mean
        return abs(self.read(outputs.detach().cpu())["values"].numpy() - labels)


@dataclass(frozen=True)
class NumberScore:
    name: str
    mean_absolute_error: float
    baseline_error: float  # that of always guessing the median of the training labels
    r_squared: float | None  # None if all the labels are the same
    coverage: float  # the share of the labels that lie in their 90% interval
    margin: float


@dataclass(frozen=True, eq=False)
class RegressionMetrics(Metrics):
    covered: np.ndarray  # whether each label lies in its interval
    task: Regression

    def summary(self) -> dict[str, Any]:
        """Each score is the mean over the numbers."""
        summary = {}
        for name in ("mean_absolute_error", "baseline_error", "r_squared", "coverage"):
            known = [value for score in self.per_class if (value := getattr(score, name)) is not None]
            summary[name] = float(np.mean(known)) if known else None
        return summary

    def qualities(self) -> dict[str, float]:
        return {"closeness, in standard deviations,": 1 - float(self._errors(slice(None)).mean())}

    @property
    def per_class(self) -> list[NumberScore]:
        return [
            NumberScore(
                name,
                float(abs(values - labels).mean()),
                float(abs(self.task.median[i] - labels).mean()),
                float(1 - np.square(values - labels).mean() / labels.var()) if np.ptp(labels) else None,
                float(self.covered[:, i].mean()),
                self.task.margin[i],
            )
            for i, (name, labels, values) in enumerate(
                zip(self.classes, self.labels.T, self.predicted.T, strict=True)
            )
        ]

    def mistakes(self) -> np.ndarray:
        """The pictures with a label outside its interval."""
        rows = np.flatnonzero(~self.covered.all(1))
        return rows[np.argsort(-self._errors(rows).max(1), kind="stable")]

    def suspects(self) -> np.ndarray:
        rows = self.mistakes()
        return rows[(self._errors(rows) > SUSPICIOUS * self._errors(slice(None)).mean(0)).any(1)]

    def mistake(self, row: int) -> Mistake:
        errors, both = self._errors(row), (self.named(self.labels[row]), self.named(self.predicted[row]))
        return Mistake(*both, int(errors.argmax()), float(errors.max()))

    def named(self, label: Any) -> dict[str, float]:
        return dict(zip(self.classes, label.tolist(), strict=True))

    def _errors(self, rows: Any) -> np.ndarray:
        return abs(self.predicted[rows] - self.labels[rows]) / self.task.std
