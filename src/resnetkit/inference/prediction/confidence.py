"""From a network's outputs to what they mean, and to the verdict "unsure".

Prediction, evaluation and the ONNX graph all run the functions in this file.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from resnetkit.support.errors import UserError
from resnetkit.tasks.base import Reading, Task

NEIGHBOURS = 3
UNCALIBRATED_THRESHOLD = 0.6


@dataclass(frozen=True)
class Thresholds:
    """When a picture is marked unsure. A threshold of 0 turns its test off."""

    probability: float | None = None  # ambiguous: the answer has less than this, or than the model asks
    familiarity: float = 0.05  # unfamiliar: fewer than this share of the run's own pictures were as strange

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 0 <= value <= 1:
                raise UserError(f"The {name} threshold must be between 0 and 1, not {value}.")


DEFAULT_THRESHOLDS = Thresholds()


@dataclass(frozen=True, eq=False)
class Calibration:
    """What validation pictures showed about when to doubt a trained network. The task holds the rest."""

    references: Tensor  # (R, D) int8: the packed descriptors of pictures like those it was trained on
    likenesses: Tensor  # (V,): the likeness of some of its pictures to the references, copies left out
    threshold: float = UNCALIBRATED_THRESHOLD  # the least probability of a sure answer, unless the user says

    def least_likeness(self, thresholds: Thresholds) -> float:
        """Below this a picture is unfamiliar.

        A new picture is as likely to fall into any of the V + 1 gaps between those pictures, so
        this rank flags at most the share asked for. With too few of them for that, the limit lies as far
        below the strangest as that is below the median.
        """
        ordered = self.likenesses.sort().values
        rank = int(thresholds.familiarity * (len(ordered) + 1))
        if rank == 0:
            return float(2 * ordered[0] - ordered.median())
        return float(ordered[min(rank, len(ordered)) - 1])


class Verdict(NamedTuple):
    reading: Reading
    ambiguous: Tensor  # (N,) bool
    unfamiliar: Tensor  # (N,) bool

    @property
    def unsure(self) -> Tensor:
        return self.ambiguous | self.unfamiliar


def describe(parts: list[Tensor]) -> Tensor:
    """Vectors (N, Di) of the same pictures as one unit vector, in which each part weighs the same."""
    return torch.cat([F.normalize(part, dim=1) for part in parts], dim=1) / len(parts) ** 0.5


def packed(descriptors: Tensor) -> Tensor:
    """Descriptors in one byte a number. Only their direction matters, so no scale is kept."""
    return (127 * F.normalize(descriptors, p=torch.inf, dim=1)).round().to(torch.int8)


def likeness(descriptors: Tensor, references: Tensor, ignored: Tensor | None = None) -> Tensor:
    """The mean cosine between each descriptor and its nearest references, but for the `ignored` (N, R)."""
    cosines = descriptors @ F.normalize(references.float(), dim=1).T
    if ignored is not None:
        cosines = cosines.masked_fill(ignored, -torch.inf)
    return cosines.topk(min(NEIGHBOURS, references.shape[0]), dim=1).values.mean(1)


class Postprocessor(torch.nn.Module):
    """Gives the verdict on a batch of outputs and descriptors."""

    references: Tensor | None

    def __init__(self, task: Task, calibration: Calibration | None, thresholds: Thresholds) -> None:
        super().__init__()
        if task.name == "regression" and thresholds.probability:
            raise UserError("threshold would have no effect: this model gives numbers, not probabilities.")
        if calibration is None and thresholds.familiarity not in (0, DEFAULT_THRESHOLDS.familiarity):
            raise UserError("familiarity would have no effect: only a calibrated model has that test.")
        self.task = task
        usual = calibration.threshold if calibration else UNCALIBRATED_THRESHOLD
        self.least_probability = usual if thresholds.probability is None else thresholds.probability
        known = (
            calibration if calibration and thresholds.familiarity and len(calibration.likenesses) else None
        )
        self.least_likeness = known.least_likeness(thresholds) if known else 0.0
        self.register_buffer("references", known.references if known else None)

    def forward(self, outputs: Tensor, descriptors: Tensor) -> Verdict:
        reading = self.task.read(outputs)
        ambiguous = ~(self.task.confidence(reading) >= self.least_probability)  # so that NaN is ambiguous too
        if self.references is None:
            return Verdict(reading, ambiguous, torch.zeros_like(ambiguous))
        return Verdict(reading, ambiguous, likeness(descriptors, self.references) < self.least_likeness)
