"""Single-label classification: each picture is of exactly one class."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from resnetkit.support.errors import UserError
from resnetkit.tasks.base import Metrics, Mistake, Reading, Task
from resnetkit.tasks.curves import ClassScore, Curve
from resnetkit.tasks.temperature import doubt, fit_temperature

BINS = 15


@dataclass(frozen=True)
class SingleLabel(Task):
    """The answer is the likeliest class, unless one class has a threshold of its own.

    That class is then the answer exactly when its probability reaches the threshold.
    """

    name: Literal["single-label"] = "single-label"
    temperature: Annotated[float, Field(gt=0)] = 1.0
    positive: Annotated[int, Field(ge=0)] | None = None  # the class that has the threshold
    threshold: Annotated[float, Field(ge=0, le=1)] = 0.5

    metric: ClassVar[str] = "accuracy"
    nouns: ClassVar[tuple[str, str]] = ("class", "classes")
    sure_from: ClassVar[float] = 0.75  # about the lowest that halves the error rate of a good model's answers

    def targets(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def target_matrix(self, targets: Tensor, width: int) -> Tensor:
        return F.one_hot(targets, width).float()

    def loss(self, smoothing: float = 0.0, weights: Tensor | None = None) -> nn.Module:
        return nn.CrossEntropyLoss(weights, label_smoothing=smoothing)

    def batch_metrics(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        return {"accuracy": (outputs.argmax(1) == targets).float().mean()}

    def measure(self, outputs: Tensor, targets: Tensor) -> float:
        return int((outputs.argmax(1) == targets).sum()) / len(targets)

    def calibrated(self, outputs: Tensor, labels: np.ndarray) -> Self:
        right = self.target_matrix(torch.tensor(labels), outputs.shape[1])
        runner_up = F.one_hot(outputs.masked_fill(right > 0, -torch.inf).argmax(1), outputs.shape[1])
        truth = right.lerp(runner_up.float(), doubt(len(labels)))
        return type(self)(temperature=fit_temperature(outputs, truth, nn.Softmax(1)))

    def check_recall(self, recall: Mapping[str, float], classes: Sequence[str]) -> None:
        super().check_recall(recall, classes)
        if len(recall) > 1:
            raise UserError("A picture gets one class, so only one class can be given a recall.")

    def with_recall(
        self, recall: Mapping[str, float], classes: Sequence[str], outputs: Tensor, labels: np.ndarray
    ) -> Self:
        self.check_recall(recall, classes)
        for name, share in recall.items():
            index = classes.index(name)
            curve = Curve.of(self.read(outputs)["probabilities"][:, index].numpy(), labels == index)
            return replace(self, positive=index, threshold=curve.threshold_for(share, name))
        return self

    def read(self, outputs: Tensor) -> Reading:
        """It has a `label` only if that can differ from the likeliest class."""
        probabilities = (outputs / self.temperature).softmax(1)
        if self.positive is None:
            return {"probabilities": probabilities}
        is_positive = torch.arange(outputs.shape[1], device=outputs.device) == self.positive
        first_or_last = torch.where(probabilities >= self.threshold, 2.0, -1.0)
        label = torch.where(is_positive, first_or_last, probabilities).argmax(1)
        return {"probabilities": probabilities, "label": label}

    def evidence(self, outputs: Tensor) -> Tensor:
        """The softmax ignores whatever all classes share."""
        return outputs - outputs.mean(1, keepdim=True)

    def predicted(self, reading: Reading) -> np.ndarray:
        return _label(reading).numpy()

    def confidence(self, reading: Reading) -> Tensor:
        return reading["probabilities"].gather(1, _label(reading)[:, None])[:, 0]

    def answers(self, reading: Reading, classes: Sequence[str], top: int) -> list[dict[str, Any]]:
        probabilities = reading["probabilities"]
        order = probabilities.scatter(1, _label(reading)[:, None], torch.inf).topk(min(top, len(classes)))
        answers = []
        rows = zip(order.indices.tolist(), probabilities.gather(1, order.indices).tolist(), strict=True)
        for indices, values in rows:
            ranked = tuple(zip((classes[index] for index in indices), values, strict=True))
            answers.append(
                {"label": ranked[0][0], "probability": values[0], "index": indices[0], "top": ranked}
            )
        return answers

    def metrics(self, reading: Reading, labels: np.ndarray, classes: Sequence[str]) -> SingleLabelMetrics:
        probabilities = reading["probabilities"].numpy()
        thresholds = {} if self.positive is None else {self.positive: self.threshold}
        charted = (0, 1) if len(classes) == 2 else tuple(thresholds)
        return SingleLabelMetrics(
            tuple(classes),
            labels,
            self.predicted(reading),
            self.confidence(reading).numpy(),
            probabilities[np.arange(len(labels)), labels],
            charted,
            probabilities[:, list(charted)],
            thresholds,
        )


def _label(reading: Reading) -> Tensor:
    return reading["label"] if "label" in reading else reading["probabilities"].argmax(1)


@dataclass(frozen=True)
class Bin:
    """The pictures whose confidence falls in one range: their mean confidence and accuracy."""

    confidence: float
    accuracy: float
    count: int


@dataclass(frozen=True, eq=False)
class SingleLabelMetrics(Metrics):
    """It keeps a few numbers for each picture, however many classes there are."""

    confidence: np.ndarray  # the probability of the predicted class
    label_probability: np.ndarray
    charted: tuple[int, ...]  # the classes that have curves
    charted_probabilities: np.ndarray
    thresholds: Mapping[int, float]

    @property
    def right(self) -> np.ndarray:
        return self.predicted == self.labels

    def summary(self) -> dict[str, Any]:
        correct, bins = int(self.right.sum()), self.reliability()
        return {
            "accuracy": correct / self.total,
            "interval": wilson_interval(correct / self.total, self.total),
            "balanced_accuracy": float(np.mean([s.recall for s in self.per_class if s.recall is not None])),
            "correct": correct,
            "calibration_error": sum(abs(b.confidence - b.accuracy) * b.count for b in bins) / self.total,
        }

    def qualities(self) -> dict[str, float]:
        chosen = [s for s in self.per_class if s.threshold is not None and s.recall is not None]
        return {"accuracy": float(self.right.mean())} | {f"recall of {s.name}": s.recall or 0 for s in chosen}

    @property
    def per_class(self) -> list[ClassScore]:
        tallies = (self.labels[self.right], self.predicted, self.labels)
        hits, said, support = (np.bincount(t, minlength=len(self.classes)).tolist() for t in tallies)
        curves = self.curves()
        return [
            ClassScore.of(
                name, hits[i], said[i], support[i], self.total, curves.get(name), self.thresholds.get(i)
            )
            for i, name in enumerate(self.classes)
        ]

    def curves(self) -> dict[str, Curve]:
        columns = zip(self.charted, self.charted_probabilities.T, strict=True)
        return {self.classes[index]: Curve.of(column, self.labels == index) for index, column in columns}

    def reliability(self) -> list[Bin]:
        """Those of `BINS` equal ranges of confidence that hold any pictures."""
        places = (np.nan_to_num(self.confidence) * BINS).astype(int).clip(max=BINS - 1)
        members = (places == place for place in np.unique(places))
        return [
            Bin(float(self.confidence[m].mean()), float(self.right[m].mean()), int(m.sum())) for m in members
        ]

    def mistakes(self) -> np.ndarray:
        wrong = np.flatnonzero(~self.right)
        return wrong[np.argsort(-self.confidence[wrong], kind="stable")]

    def suspects(self) -> np.ndarray:
        """Wrong answers that are as sure as that class's own pictures are on average.

        A bar for each class keeps the pictures of a hard class from crowding the list.
        """
        sizes = np.bincount(self.labels, minlength=len(self.classes))
        typical = np.bincount(self.labels, self.label_probability, len(self.classes)) / sizes.clip(1)
        rows = np.flatnonzero(~self.right & (self.confidence >= typical.clip(min=0.5)[self.predicted]))
        return rows[np.argsort(self.label_probability[rows], kind="stable")]

    def mistake(self, row: int) -> Mistake:
        label, predicted = self.labels[row], int(self.predicted[row])
        severity, probability = -float(self.label_probability[row]), float(self.confidence[row])
        return Mistake(self.named(label), self.named(predicted), predicted, severity, probability)

    def named(self, label: Any) -> str:
        return self.classes[label]


def wilson_interval(accuracy: float, total: int) -> tuple[float, float]:
    """The 95% interval of an accuracy, which holds for few pictures and near 100% too."""
    z, n, p = 1.959964, total, accuracy
    centre, half = p + z * z / (2 * n), z * math.sqrt(p * (1 - p) / n + (z / (2 * n)) ** 2)
    return max((centre - half) / (1 + z * z / n), 0.0), min((centre + half) / (1 + z * z / n), 1.0)
