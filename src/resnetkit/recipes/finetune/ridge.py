"""A linear head in closed form: ridge regression, whose few choices are made by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from resnetkit.recipes.finetune.features import Vectors

FOLDS = 20
BLOCK = 2500  # pictures in memory at once
TRIED_ON = 1000  # pictures, on which the penalties and shares are compared
SWEEPS = 8  # over the blocks, if there are several
PENALTIES = (0.02, 0.1, 0.5)  # beside a mean square length of 1
SHARES = (0.02, 0.2, 0.7)  # of that length, for the first of two parts
UNIT = 10.0  # about the logits that one unit of a score is worth


@dataclass(frozen=True)
class Fit:
    weight: Tensor
    bias: Tensor
    held_out: Tensor  # (N, classes): each picture's logits from a fit that has seen nothing of its lot


def fit_ridge(
    vectors: Vectors,
    parts: Sequence[int],
    labels: np.ndarray,
    groups: np.ndarray,
    classes: int,
    balance: float,
) -> Fit:
    """`parts` are the widths of a vector's one or two kinds of feature.

    `balance` is 0 for each picture to weigh the same, and 1 for each class to.
    """
    weights = torch.tensor(np.bincount(labels)[labels] ** -float(balance), dtype=torch.float32)
    weights /= weights.mean()
    every = _Examples(
        torch.tensor(labels), weights, np.unique(groups, return_inverse=True)[1] % FOLDS, classes
    )
    order = np.argsort(groups, kind="stable")  # random, with each lot in one piece
    sample = order[:TRIED_ON]
    centre, scale, penalty = _choose(vectors[sample], parts, every[sample])

    # Gauss and Seidel's method on the dual problem: each block in turn fits what the others leave over.
    blocks = np.array_split(order, -(-len(order) // BLOCK))
    weight, bias = torch.zeros(len(centre), classes), torch.zeros(classes)
    duals, scores = torch.zeros(2, len(labels), classes)
    for _, block in product(range(SWEEPS if len(blocks) > 1 else 1), blocks):
        points, these = vectors[block].sub_(centre).mul_(scale), every[block]
        weight -= points.T @ duals[block]
        bias -= duals[block].sum(0)
        others = points @ weight + bias
        duals[block], scores[block] = these.solve(points @ points.T, penalty, others)
        weight += points.T @ duals[block]
        bias += duals[block].sum(0)

    gain, offsets, _ = every.calibrate(scores)
    weight = gain * weight.T * scale
    return Fit(weight, gain * bias + offsets - weight @ centre, gain * scores + offsets)


def _choose(vectors: Tensor, parts: Sequence[int], examples: _Examples) -> tuple[Tensor, Tensor, float]:
    """What to subtract from each feature, what to multiply it by, and the penalty."""
    centre = vectors.mean(0)
    products = torch.stack([part @ part.T for part in (vectors - centre).split(list(parts), dim=1)])
    lengths = products.diagonal(dim1=1, dim2=2).mean(1).clamp(min=1e-12)
    mixes = [torch.tensor(mix) / lengths for mix in ([(s, 1 - s) for s in SHARES] if parts[1:] else [(1,)])]

    def loss(choice: tuple[Tensor, float]) -> float:
        return examples.calibrate(examples.solve(torch.tensordot(choice[0], products, 1), choice[1])[1])[2]

    mix, penalty = min(product(mixes, PENALTIES), key=loss)
    return centre, mix.sqrt().repeat_interleave(torch.tensor(parts)), penalty


@dataclass(frozen=True)
class _Examples:
    labels: Tensor
    weights: Tensor
    folds: np.ndarray
    classes: int

    def __getitem__(self, places: np.ndarray) -> _Examples:
        return _Examples(self.labels[places], self.weights[places], self.folds[places], self.classes)

    def solve(self, products: Tensor, penalty: float, known: Tensor | float = 0.0) -> tuple[Tensor, Tensor]:
        """The dual weights that add to the `known` scores, and from the same inverse each fold's scores."""
        kernel = products + 1  # which stands for the bias
        kernel.diagonal().add_(penalty / self.weights)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
        scores = F.one_hot(self.labels, self.classes).float()
        duals = inverse @ (scores - known)
        for fold in np.unique(self.folds):
            members = np.flatnonzero(self.folds == fold)
            scores[members] -= torch.linalg.solve(inverse[members][:, members], duals[members])
        return duals, scores

    def calibrate(self, scores: Tensor) -> tuple[Tensor, Tensor, float]:
        """The gain and offsets that make held-out scores logits, and their loss.

        New pictures of a rare class score lower than its few examples do, which its offset makes up for. A
        class within one fold was never seen when it was scored, so it has no say and no offset.
        """
        spans = np.bincount(np.unique([self.labels, self.folds], axis=1)[0], minlength=self.classes)
        judged = torch.tensor(spans > 1)
        weights, labels = self.weights * judged[self.labels], self.labels

        def loss_and_slope(values: np.ndarray) -> tuple[float, np.ndarray]:
            free = torch.tensor(values, requires_grad=True)
            logits = UNIT * free[0].exp() * scores + judged * free[1:]
            loss = (weights * F.cross_entropy(logits, labels, reduction="none")).sum() + free @ free / 2
            return loss.item(), torch.autograd.grad(loss, free)[0].numpy()

        from scipy.optimize import minimize  # SciPy takes a while to load

        with torch.enable_grad():
            best = minimize(loss_and_slope, np.zeros(1 + self.classes), jac=True, method="L-BFGS-B")
        free = torch.tensor(best.x, dtype=torch.float32)
        return UNIT * free[0].exp(), judged * free[1:], best.fun
