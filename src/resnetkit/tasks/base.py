"""The interface of a task.

`labels` are a data set's own: int64 (N,) classes, bool (N, K) labels, or float (N, K) in the user's units.
`targets` are what the loss takes, and `outputs` are the network's (N, K).
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from resnetkit.support.errors import UserError, unknown
from resnetkit.tasks.curves import Curve
from resnetkit.tasks.wording import Answer

type Reading = dict[str, Tensor]


class Task(ABC):
    """Targets, loss, calibration and the reading of outputs. Its fields are stored in the model file."""

    name: str
    metric: ClassVar[str]  # the key of the headline score in results and logs
    nouns: ClassVar[tuple[str, str]]  # what one output stands for, and several
    sure_from: ClassVar[float] = 0.6  # the least confidence of a calibrated answer that is not ambiguous
    smallest_probability: ClassVar[float] = 1e-12  # that another runtime computes as we do

    @classmethod
    def for_outputs(cls, count: int) -> Self:
        """The task for a network with `count` outputs that was trained elsewhere."""
        return cls()

    @classmethod
    def for_labels(cls, labels: np.ndarray) -> Self:
        """The task for these training labels, before any calibration."""
        return cls.for_outputs(labels.shape[-1])

    def targets(self, labels: np.ndarray) -> np.ndarray:
        """What the network is trained to give for `labels`."""
        return labels.astype(np.float32)

    def target_matrix(self, targets: Tensor, width: int) -> Tensor:
        """`targets` as floats (N, width), for a head that is fitted by least squares."""
        return targets.float()

    @abstractmethod
    def loss(self, smoothing: float = 0.0, weights: Tensor | None = None) -> nn.Module:
        """A module from (outputs, targets) to the mean loss. `weights` has one entry for each output."""

    def batch_metrics(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Means over one batch that are worth logging beside the loss. They never wait for the device."""
        return {}

    @abstractmethod
    def measure(self, outputs: Tensor, targets: Tensor) -> float:
        """The headline score of uncalibrated outputs, which `metric` names."""

    def score(self, outputs: Tensor, targets: Tensor) -> float:
        """A number by which to choose between networks. Higher is better."""
        return self.measure(outputs, targets)

    @abstractmethod
    def calibrated(self, outputs: Tensor, labels: np.ndarray) -> Self:
        """This task with what it learns from the outputs for validation pictures."""

    def check_recall(self, recall: Mapping[str, float], classes: Sequence[str]) -> None:
        """Refuse recalls that `with_recall` cannot aim at. Call it before training."""
        for name, share in recall.items():
            if name not in classes:
                raise unknown("class", name, classes)
            if not 0 < share <= 1:
                raise UserError(f"The recall of {name} must be above 0 and at most 1, not {share}.")

    @abstractmethod
    def with_recall(
        self, recall: Mapping[str, float], classes: Sequence[str], outputs: Tensor, labels: np.ndarray
    ) -> Self:
        """This task with thresholds that find those shares of the named classes in new pictures."""

    @abstractmethod
    def read(self, outputs: Tensor) -> Reading:
        """What the outputs say. The ONNX file runs this too, and its outputs have these names."""

    def unsquashed(self, reading: Reading) -> Tensor:
        """A reading on the scale of the outputs, where a confident answer cannot hide a difference."""
        return reading["probabilities"].clamp(min=self.smallest_probability).log()

    def evidence(self, outputs: Tensor) -> Tensor:
        """The part of the outputs that bears on the answer, which an activation map explains."""
        return outputs

    def above_baseline(self, maps: Tensor) -> Tensor:
        """Maps (N, h, w) of that evidence, in which a positive place speaks for the output."""
        return maps

    @abstractmethod
    def predicted(self, reading: Reading) -> np.ndarray:
        """The answers, in the form of labels."""

    @abstractmethod
    def confidence(self, reading: Reading) -> Tensor:
        """(N,): the probability of each answer, by which a picture is marked ambiguous."""

    @abstractmethod
    def answers(self, reading: Reading, classes: Sequence[str], top: int) -> list[dict[str, Any]]:
        """For each picture, the fields of a `Prediction` that this task fills."""

    @abstractmethod
    def metrics(self, reading: Reading, labels: np.ndarray, classes: Sequence[str]) -> Metrics:
        """The answers beside the truth."""


@dataclass(frozen=True)
class Mistake:
    """A picture whose label and answer differ."""

    label: Answer
    predicted: Answer
    output: int  # the one that is most to blame
    severity: float  # by which to rank the mistakes of one model
    probability: float | None = None  # that the model gives to that output


@dataclass(frozen=True, eq=False)
class Metrics(ABC):
    """Each array has a row for each picture, and every score follows from them."""

    classes: tuple[str, ...]
    labels: np.ndarray
    predicted: np.ndarray  # in the form of the labels

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        names = [name for name, value in vars(parts[0]).items() if isinstance(value, np.ndarray)]
        arrays: dict[str, Any] = {name: np.concatenate([vars(p)[name] for p in parts]) for name in names}
        return replace(parts[0], **arrays)

    @property
    def total(self) -> int:
        return len(self.labels)

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """The scores of the whole, by the names that results give them."""

    @abstractmethod
    def qualities(self) -> dict[str, float]:
        """Scores that are 1 for a perfect model, and that a smaller copy of the model must keep."""

    @property
    @abstractmethod
    def per_class(self) -> Sequence[Any]:
        """A dataclass of scores for each output."""

    def curves(self) -> dict[str, Curve]:
        """For each class that is decided by a threshold, what every other threshold would give."""
        return {}

    @abstractmethod
    def mistakes(self) -> np.ndarray:
        """The rows of the wrong answers, the worst first."""

    @abstractmethod
    def suspects(self) -> np.ndarray:
        """The rows whose labels are hard to believe, the least believable first."""

    @abstractmethod
    def mistake(self, row: int) -> Mistake: ...

    @abstractmethod
    def named(self, label: Any) -> Answer:
        """A row of `labels` or `predicted`, with the names of the outputs."""


def class_weights(weights: Mapping[str, float], classes: Sequence[str]) -> Tensor | None:
    """The `weights` argument of `Task.loss`. A class that is not named weighs 1."""
    for name, weight in weights.items():
        if name not in classes:
            raise unknown("class", name, classes)
        if not 0 < weight < torch.inf:
            raise UserError(f"The weight of {name} must be a positive number, not {weight}.")
    return torch.tensor([float(weights.get(name, 1)) for name in classes]) if weights else None
