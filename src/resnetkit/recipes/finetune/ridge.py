"""A linear head in closed form: ridge regression, whose few choices are made by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from resnetkit.recipes.finetune.features import Vectors
from resnetkit.training.step import Loss

FOLDS = 20
BLOCK = 2500  # So many pictures are in memory at once.
TRIED_ON = 1000  # The penalties and shares are compared on so many pictures.
SWEEPS = 8  # Over the blocks, if there are several.
PENALTIES = (0.02, 0.1, 0.5)  # Beside features with a mean square length of 1.
SHARES = (0.02, 0.2, 0.7)  # Of that length, for the first of two parts.
DRAWS = 4000  # So many pictures, drawn by their weights, turn scores into the network's outputs.


@dataclass(frozen=True)
class Examples:
    """A row for each picture."""

    targets: Tensor  # As the loss takes them.
    matrix: Tensor  # The same as numbers (N, outputs), which least squares fits.
    weights: Tensor  # With a mean of 1.
    groups: np.ndarray  # Numbered from 0 in a random order. A group stays in one fold.

    def __getitem__(self, rows: np.ndarray) -> Examples:
        return Examples(self.targets[rows], self.matrix[rows], self.weights[rows], self.groups[rows])


@dataclass(frozen=True)
class Fit:
    weight: Tensor
    bias: Tensor
    held_out: Tensor  # Each picture's outputs from a fit that has seen nothing of its group.


def fit_ridge(vectors: Vectors, parts: Sequence[int], examples: Examples, loss: Loss) -> Fit:
    """`parts` are the widths of a vector's one or two kinds of feature."""
    order = np.argsort(examples.groups, kind="stable")
    centre, scale, penalty = _choose(vectors[order[:TRIED_ON]], parts, examples[order[:TRIED_ON]], loss)

    # Gauss and Seidel's method on the dual problem: each block in turn fits what the others leave over.
    blocks, outputs = np.array_split(order, -(-len(order) // BLOCK)), examples.matrix.shape[1]
    weight, bias = torch.zeros(len(centre), outputs), torch.zeros(outputs)
    duals, scores = torch.zeros(2, len(order), outputs)
    for _, block in product(range(SWEEPS if len(blocks) > 1 else 1), blocks):
        points = vectors[block].sub_(centre).mul_(scale)
        weight -= points.T @ duals[block]
        bias -= duals[block].sum(0)
        others = points @ weight + bias
        duals[block], scores[block] = solve(points @ points.T, examples[block], penalty, others)
        weight += points.T @ duals[block]
        bias += duals[block].sum(0)

    gain, offsets, _ = _rescale(scores, examples, loss)
    weight = gain * weight.T * scale
    return Fit(weight, gain * bias + offsets - weight @ centre, gain * scores + offsets)


def _choose(
    vectors: Tensor, parts: Sequence[int], examples: Examples, loss: Loss
) -> tuple[Tensor, Tensor, float]:
    """What to subtract from each feature, what to multiply it by, and the penalty."""
    centre = vectors.mean(0)
    products = torch.stack([part @ part.T for part in (vectors - centre).split(list(parts), dim=1)])
    lengths = products.diagonal(dim1=1, dim2=2).mean(1).clamp(min=1e-12)
    mixes = [torch.tensor(mix) / lengths for mix in ([(s, 1 - s) for s in SHARES] if parts[1:] else [(1,)])]

    def held_out_loss(choice: tuple[Tensor, float]) -> float:
        scores = solve(torch.tensordot(choice[0], products, 1), examples, choice[1])[1]
        return _rescale(scores, examples, loss)[2]

    mix, penalty = min(product(mixes, PENALTIES), key=held_out_loss)
    return centre, mix.sqrt().repeat_interleave(torch.tensor(parts)), penalty


def solve(
    products: Tensor, examples: Examples, penalty: float, known: Tensor | float = 0.0
) -> tuple[Tensor, Tensor]:
    """The dual weights that add to the `known` scores, and from the same inverse each fold's scores."""
    kernel, folds = products + 1, examples.groups % FOLDS  # The 1 stands for the bias.
    kernel.diagonal().add_(penalty / examples.weights)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
    duals, scores = inverse @ (examples.matrix - known), examples.matrix.clone()
    for fold in np.unique(folds):
        members = np.flatnonzero(folds == fold)
        scores[members] -= torch.linalg.solve(inverse[members][:, members], duals[members])
    return duals, scores


def _rescale(scores: Tensor, examples: Examples, loss: Loss) -> tuple[Tensor, Tensor, float]:
    """The gain and offsets that turn held-out scores into the outputs with the least loss, and that loss.

    New pictures of a rare class score lower than its few examples do, which its offset makes up for. A class
    within one fold was never seen when it was scored, so it has no say and no offset of its own.
    """
    from scipy.optimize import minimize  # SciPy takes a while to load.

    present, folds = examples.matrix != 0, examples.groups % FOLDS
    judged = torch.stack([present[folds == fold].any(0) for fold in np.unique(folds)]).sum(0) > 1
    weights = (examples.weights * ~(present & ~judged).any(1)).double().cumsum(0)
    rows = torch.searchsorted(weights, (torch.arange(DRAWS) + 0.5) / DRAWS * weights[-1])
    scores, targets, count = scores[rows], examples.targets[rows], weights[-1].item()

    def unpacked(values: Tensor) -> tuple[Tensor, Tensor]:
        return values[0].exp(), values[1] + judged * values[2:]

    def loss_and_slope(values: np.ndarray) -> tuple[float, np.ndarray]:
        free = torch.tensor(values, dtype=torch.float32, requires_grad=True)
        gain, offsets = unpacked(free)
        # The prior keeps few pictures that are all right from sending the gain to infinity.
        total = count * loss(gain * scores + offsets, targets) + (free[0] ** 2 / 4 + free[2:] @ free[2:]) / 2
        return total.item(), torch.autograd.grad(total, free)[0].double().numpy()

    with torch.enable_grad():
        best = minimize(loss_and_slope, np.zeros(2 + len(judged)), jac=True, method="L-BFGS-B", tol=1e-5)
    return *unpacked(torch.tensor(best.x, dtype=torch.float32)), best.fun
