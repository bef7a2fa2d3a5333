"""Regression: each picture has one or several numbers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from resnetkit.support.errors import UserError
from resnetkit.tasks.base import Metrics, Mistake, Reading, Task

COVERAGE = 0.9
SQUARED_WITHIN = 0.25  # standard deviations. Beyond, the loss is linear, so one wild label pulls no harder.
SUSPICIOUS = 5  # times the mean absolute error


@dataclass(frozen=True)
class Regression(Task):
    """The network gives standard scores. Answers are in the user's units, and within the labels' range.

    Each field has an entry for each number, or is empty if it is not known. All but `margin` describe the
    training labels.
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
    def for_outputs(cls, count: int) -> Self:
        return cls(mean=(0.0,) * count, std=(1.0,) * count)

    @classmethod
    def for_labels(cls, labels: np.ndarray) -> Self:
        low, high = labels.min(0), labels.max(0)
        columns = (labels.mean(0), np.where(high > low, labels.std(0), 1), np.median(labels, 0), low, high)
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
        """The margin is the error that 90% of new pictures stay within (split conformal prediction).

        Fewer than nine pictures cannot tell that, and the interval is then the whole range.
        """
        errors = np.sort(abs(self.read(outputs)["values"].numpy() - labels), axis=0)
        rank = math.ceil(COVERAGE * (len(errors) + 1))
        if rank > len(errors):
            return replace(self, margin=tuple(np.subtract(self.high, self.low).tolist()))
        return replace(self, margin=tuple(errors[rank - 1].tolist()))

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
        column = outputs.double().new_tensor

        def within(values: Tensor) -> Tensor:
            return values.clamp(column(self.low), column(self.high)) if self.low else values

        values = within(outputs.double() * column(self.std) + column(self.mean))
        if not self.margin:
            return {"values": values}
        ends = [within(values - column(self.margin)), within(values + column(self.margin))]
        return {"values": values, "intervals": torch.stack(ends, 2)}

    def unsquashed(self, reading: Reading) -> Tensor:
        """Large outputs are compared by their ratio, which is all that float32 keeps of them."""
        numbers = torch.cat([part.reshape(*part.shape[:2], -1) for part in reading.values()], 2).mT
        return ((numbers - numbers.new_tensor(self.mean)) / numbers.new_tensor(self.std)).asinh()

    def above_baseline(self, maps: Tensor) -> Tensor:
        """A standard score has no natural zero, so each place is compared with the picture's others."""
        return maps - maps.mean((1, 2), keepdim=True)

    def predicted(self, reading: Reading) -> np.ndarray:
        return reading["values"].numpy()

    def confidence(self, reading: Reading) -> Tensor:
        """A number is never ambiguous, since its interval says how far to trust it."""
        return 1 - reading["values"].isnan().any(1).float()

    def answers(self, reading: Reading, classes: Sequence[str], top: int) -> list[dict[str, Any]]:
        answers = [{"values": dict(zip(classes, row, strict=True))} for row in reading["values"].tolist()]
        if "intervals" in reading:
            for answer, intervals in zip(answers, reading["intervals"].tolist(), strict=True):
                answer["intervals"] = dict(zip(classes, map(tuple, intervals), strict=True))
        return answers

    def metrics(self, reading: Reading, labels: np.ndarray, classes: Sequence[str]) -> RegressionMetrics:
        values = self.predicted(reading)
        lower, upper = reading["intervals"].permute(2, 0, 1).numpy() if self.margin else (values, values)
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
    coverage: float | None  # the share of the labels that lie in their 90% interval, if there is one
    margin: float | None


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
        """An error of one standard deviation of the labels is a closeness of 0."""
        return {"closeness to the labels": 1 - float(self._errors(slice(None)).mean())}

    @property
    def per_class(self) -> list[NumberScore]:
        scores, medians = [], self.task.median or np.median(self.labels, 0)
        for index, name in enumerate(self.classes):
            labels, errors = self.labels[:, index], self.predicted[:, index] - self.labels[:, index]
            error, baseline = float(abs(errors).mean()), float(abs(medians[index] - labels).mean())
            r_squared = float(1 - np.square(errors).mean() / labels.var()) if np.ptp(labels) else None
            coverage, margin = None, None
            if self.task.margin:
                coverage, margin = float(self.covered[:, index].mean()), self.task.margin[index]
            scores.append(NumberScore(name, error, baseline, r_squared, coverage, margin))
        return scores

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

    @cached_property
    def _spread(self) -> np.ndarray:
        return np.where(np.ptp(self.labels, axis=0) > 0, self.labels.std(0), self.task.std)

    def _errors(self, rows: Any) -> np.ndarray:
        return abs(self.predicted[rows] - self.labels[rows]) / self._spread
