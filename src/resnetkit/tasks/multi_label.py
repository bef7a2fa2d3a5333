"""Multi-label classification: each picture has any number of labels, or none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from resnetkit.tasks.base import Metrics, Mistake, Reading, Task
from resnetkit.tasks.curves import ClassScore, Curve
from resnetkit.tasks.temperature import doubt, fit_temperature

USUAL_THRESHOLD = 0.5
MIN_POSITIVES = 5  # With fewer validation pictures of a label, its best threshold is mostly chance.
SUSPICIOUS = 0.1  # A label, or its absence, is suspect if the model gives it less probability than this.


@dataclass(frozen=True)
class MultiLabel(Task):
    """A picture has each label whose probability reaches that label's threshold."""

    name: Literal["multi-label"] = "multi-label"
    temperature: Annotated[float, Field(gt=0)] = 1.0
    thresholds: tuple[Annotated[float, Field(ge=0, le=1)], ...] = ()

    metric: ClassVar[str] = "mean_average_precision"
    nouns: ClassVar[tuple[str, str]] = ("label", "labels")
    smallest_probability: ClassVar[float] = 1e-4  # ONNX Runtime's sigmoid is only good to about 1e-7.

    @classmethod
    def for_outputs(cls, count: int) -> Self:
        return cls(thresholds=(USUAL_THRESHOLD,) * count)

    def loss(self, smoothing: float = 0.0, weights: Tensor | None = None) -> nn.Module:
        return _SigmoidLoss(smoothing, weights)

    def measure(self, outputs: Tensor, targets: Tensor) -> float:
        return _mean_average_precision(_curves(outputs.detach().cpu().numpy(), targets.cpu().numpy() > 0))

    def calibrated(self, outputs: Tensor, labels: np.ndarray) -> Self:
        """Each label gets the threshold with the best F1 score."""
        truth = (torch.tensor(labels).float() - doubt(labels.size)).abs()
        temperature = fit_temperature(outputs, truth, torch.sigmoid)
        thresholds = (
            curve.best_f1_threshold() if curve.positives >= MIN_POSITIVES else USUAL_THRESHOLD
            for curve in _curves((outputs / temperature).sigmoid().numpy(), labels)
        )
        return replace(self, temperature=temperature, thresholds=tuple(thresholds))

    def with_recall(
        self, recall: Mapping[str, float], classes: Sequence[str], outputs: Tensor, labels: np.ndarray
    ) -> Self:
        self.check_recall(recall, classes)
        curves, thresholds = (
            _curves(self.read(outputs)["probabilities"].numpy(), labels),
            list(self.thresholds),
        )
        for name, share in recall.items():
            index = classes.index(name)
            thresholds[index] = curves[index].threshold_for(share, name)
        return replace(self, thresholds=tuple(thresholds))

    def read(self, outputs: Tensor) -> Reading:
        probabilities = (outputs / self.temperature).sigmoid()
        return {
            "probabilities": probabilities,
            "labels": probabilities >= outputs.new_tensor(self.thresholds),
        }

    def predicted(self, reading: Reading) -> np.ndarray:
        return reading["labels"].numpy()

    def confidence(self, reading: Reading) -> Tensor:
        """That of the least certain yes or no."""
        probabilities = reading["probabilities"]
        return torch.where(reading["labels"], probabilities, 1 - probabilities).amin(1)

    def answers(self, reading: Reading, classes: Sequence[str], top: int) -> list[dict[str, Any]]:
        answers = []
        for values, present in zip(reading["probabilities"].tolist(), reading["labels"].numpy(), strict=True):
            found = sorted(np.flatnonzero(present).tolist(), key=lambda index: -values[index])
            probabilities = dict(zip(classes, values, strict=True))
            answers.append({"labels": [classes[index] for index in found], "probabilities": probabilities})
        return answers

    def metrics(self, reading: Reading, labels: np.ndarray, classes: Sequence[str]) -> MultiLabelMetrics:
        predicted, probabilities = reading["labels"].numpy(), reading["probabilities"].numpy()
        return MultiLabelMetrics(tuple(classes), labels, predicted, probabilities, self.thresholds)


class _SigmoidLoss(nn.BCEWithLogitsLoss):
    """Summed over the labels, so that a learning rate means what it does with a softmax."""

    def __init__(self, smoothing: float, weights: Tensor | None) -> None:
        super().__init__(reduction="sum", pos_weight=weights)
        self.smoothing = smoothing

    def forward(self, outputs: Tensor, targets: Tensor) -> Tensor:
        share = 1 / max(targets.shape[1], 2)  # Spread as over classes, it cannot drown a rare label.
        return super().forward(outputs, targets + self.smoothing * (share - targets)) / len(targets)


@dataclass(frozen=True, eq=False)
class MultiLabelMetrics(Metrics):
    probabilities: np.ndarray
    thresholds: tuple[float, ...]

    def summary(self) -> dict[str, Any]:
        hits, either = (self.labels & self.predicted).sum(0), self.labels.sum(0) + self.predicted.sum(0)
        return {
            "mean_average_precision": _mean_average_precision(_curves(self.probabilities, self.labels)),
            "mean_f1": float(np.mean(2 * hits[either > 0] / either[either > 0])) if either.any() else 1.0,
            "exact_match": float((self.labels == self.predicted).all(1).mean()),
        }

    def qualities(self) -> dict[str, float]:
        summary = self.summary()
        return {"mean average precision": summary["mean_average_precision"], "mean F1": summary["mean_f1"]}

    @property
    def per_class(self) -> list[ClassScore]:
        tallies = (self.labels & self.predicted, self.predicted, self.labels)
        hits, said, support = (tally.sum(0).tolist() for tally in tallies)
        return [
            ClassScore.of(name, hits[i], said[i], support[i], self.total, curve, self.thresholds[i])
            for i, (name, curve) in enumerate(self.curves().items())
        ]

    def curves(self) -> dict[str, Curve]:
        return dict(zip(self.classes, _curves(self.probabilities, self.labels), strict=True))

    def mistakes(self) -> np.ndarray:
        worst = self._errors(slice(None)).max(1)
        return np.argsort(-worst, kind="stable")[: np.count_nonzero(worst >= 0)]

    def suspects(self) -> np.ndarray:
        rows = self.mistakes()
        return rows[self._errors(rows).max(1) > 1 - SUSPICIOUS]

    def mistake(self, row: int) -> Mistake:
        errors, both = self._errors(row), (self.named(self.labels[row]), self.named(self.predicted[row]))
        worst = int(errors.argmax())
        return Mistake(*both, worst, float(errors[worst]), float(self.probabilities[row, worst]))

    def named(self, label: Any) -> list[str]:
        return [self.classes[index] for index in np.flatnonzero(label)]

    def _errors(self, rows: Any) -> np.ndarray:
        """How far each wrong label's probability is from the truth, and -1 for the right ones."""
        labels = self.labels[rows]
        return np.where(labels == self.predicted[rows], -1, abs(labels - self.probabilities[rows]))


def _curves(probabilities: np.ndarray, labels: np.ndarray) -> list[Curve]:
    return list(map(Curve.of, probabilities.T, labels.T))


def _mean_average_precision(curves: Sequence[Curve]) -> float:
    """Over the labels that have pictures."""
    return float(np.mean([c.average_precision for c in curves if c.average_precision is not None] or [0]))
