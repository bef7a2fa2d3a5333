"""Cross-validation on training pictures, by kernel ridge regression: all folds from one matrix inverse.

It stands in for the head where many fits are needed: to compare stages, and to judge each picture's label
by a model that has not seen it.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from resnetkit.data import Split
from resnetkit.inference import Classifier, Evaluation
from resnetkit.inference.calibration import fit_temperature
from resnetkit.inference.confidence import Verdict
from resnetkit.inference.evaluation import evaluation_of
from resnetkit.training.finetune.features import Vectors
from resnetkit.training.finetune.head import centre_and_scale

FOLDS = 20
RIDGE = 0.1
BLOCK = 2500  # pictures in one inverse
MOST_SCALE = 10.0  # scores lie about between 0 and 1; as logits they need a temperature below 1


def folds_of(split: Split) -> np.ndarray:
    """Copies and groups stay in one fold, or remembering a picture would pass for knowing its class."""
    return np.unique(split.lots(), return_inverse=True)[1] % FOLDS


def cross_validate(
    vectors: Tensor, widths: Sequence[int], labels: Tensor, folds: np.ndarray, classes: int
) -> Tensor:
    """(N, classes): each picture's scores from the fit to the other folds."""
    centre, scale = centre_and_scale(vectors, widths)
    points = (vectors - centre) / scale
    distances = torch.cdist(points, points).square_()
    kernel = (distances / -distances.mean().clamp(min=1e-12)).exp_()
    kernel.diagonal().add_(RIDGE)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
    scores = F.one_hot(labels, classes).float()
    weights = inverse @ scores
    for fold in np.unique(folds):
        members = torch.from_numpy(np.flatnonzero(folds == fold))
        scores[members] -= torch.linalg.solve(inverse[members][:, members], weights[members])
    return scores


def loss_of(vectors: Tensor, widths: Sequence[int], split: Split) -> float:
    """The cross-validated cross-entropy, which tells more than right or wrong."""
    labels = torch.from_numpy(np.unique(split.labels, return_inverse=True)[1])
    scores = cross_validate(vectors, widths, labels, folds_of(split), max(2, int(labels.max()) + 1))
    return F.cross_entropy(_logits(scores, labels), labels).item()


def out_of_fold(classifier: Classifier, split: Split, vectors: Vectors) -> Evaluation:
    """The training pictures' scores, for the report's list of doubtful labels, in linear time."""
    order, folds = np.argsort(split.lots(), kind="stable"), folds_of(split)

    def judge(block: np.ndarray) -> tuple[Tensor, Verdict]:
        labels = torch.from_numpy(split.labels[block])
        scores = cross_validate(vectors[block], vectors.widths, labels, folds[block], len(classifier.classes))
        logits = _logits(scores, labels)
        never = torch.zeros(len(block), dtype=torch.bool)
        return logits, Verdict(logits.softmax(1), never, never)

    return evaluation_of(classifier, split, order, map(judge, np.array_split(order, len(order) // BLOCK + 1)))


def _logits(scores: Tensor, labels: Tensor) -> Tensor:
    return scores * MOST_SCALE / fit_temperature(scores * MOST_SCALE, labels)
