"""How much gradient the paths of each length carry (Veit, Wilber and Belongie 2016).

A path goes through the branch of some blocks and the shortcut of all others; its length is the number of
branches. Given the forward pass, the backward pass is linear, so the paths' gradients add up to the whole.
"""

import math
import sys
from collections.abc import Callable, Collection
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from resnetkit.inference.prediction.scoring import device_of
from resnetkit.models import Block, PreActBlock, has_known_forward
from resnetkit.models.heads import BypassedStage
from resnetkit.studies.sample import SampleInfo
from resnetkit.studies.settings import PathSettings
from resnetkit.studies.surgery import AnyModel, check_number, residual_network
from resnetkit.studies.trained import TrainedModel
from resnetkit.support.errors import UserError
from resnetkit.support.progress import Progress

MULTIPLY_ADDS = 3e12  # for all paths; this is 11 pictures for ResNet-56
MOST_LENGTHS = 28  # that are measured; those between are interpolated

Backward = Callable[[Tensor], Tensor]


class PathGradients:
    """One forward pass in evaluation mode, after which the gradient can be sent back along any path."""

    @torch.enable_grad()
    def __init__(self, model: AnyModel, images: Tensor, labels: Tensor) -> None:
        network = deepcopy(residual_network(model)).eval().requires_grad_(False)
        if not has_known_forward(network):
            raise UserError(f"{type(network).__name__} has a forward of its own, so its paths are unknown.")
        if isinstance(network.layers()[-1], BypassedStage) or getattr(network, "covariance", None):
            raise UserError(
                "This model has a way round its last stage (head_bypass or head_covariance), "
                "which is no block's path."
            )
        units: list[nn.Module] = []
        for stage in network.layers():
            units += list(stage) if type(stage) is nn.Sequential else [stage]
        if [unit for unit in units if isinstance(unit, Block)] != network.blocks():
            raise UserError("Some blocks of this model lie inside other modules, so its paths are unknown.")
        self.blocks = 0
        # From the input to the output: each step's block, if it is a fork, and its way or ways back.
        self._steps: list[tuple[int | None, Backward, Backward]] = []
        x = self._straight(network.stem, images)
        for unit in units:
            x = self._block(unit, x) if isinstance(unit, Block) else self._straight(unit, x)
        loss, back = _recorded(
            lambda x: F.cross_entropy(network.fc(network.pool(network.finish(x))), labels), x
        )
        self._last = back(torch.ones_like(loss))

    def gradient(self, branches: Collection[int]) -> Tensor:
        """The loss's gradient for the images, in float64, along the path through these blocks' branches."""
        for number in branches:
            check_number(number, self.blocks)
        gradient, scale = self._last, 1.0
        for block, by_branch, by_shortcut in reversed(self._steps):
            if block in branches:
                gradient = by_branch(gradient)
                size = float(gradient.abs().max()) or 1.0  # kept apart, or a long path would underflow
                gradient, scale = gradient / size, scale * size
            else:
                gradient = by_shortcut(gradient)
        return gradient.cpu().double() * scale

    def _straight(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        output, back = _recorded(function, x)
        self._steps.append((None, back, back))
        return output

    def _block(self, block: Block, x: Tensor) -> Tensor:
        x = self._straight(block.enter, x)
        branch, by_branch = _recorded(block.branch, x)
        shortcut, by_shortcut = _recorded(block.shortcut, x)
        if block.deleted:
            branch, by_branch = torch.zeros_like(branch), lambda _: torch.zeros_like(x)
        elif block.plain:
            shortcut, by_shortcut = torch.zeros_like(branch), lambda _: torch.zeros_like(x)
        self._steps.append((self.blocks, by_branch, by_shortcut))
        self.blocks += 1
        total = branch + shortcut
        return total if isinstance(block, PreActBlock) else self._straight(block.relu, total)


def _recorded(function: Callable[[Tensor], Tensor], x: Tensor) -> tuple[Tensor, Backward]:
    """`function(x)`, and what takes a gradient for that back to one for `x`."""
    x = x.detach().requires_grad_()
    output = function(x)
    return output.detach(), lambda gradient: torch.autograd.grad(output, x, gradient, retain_graph=True)[0]


@dataclass(frozen=True)
class PathResult:
    """Shares and gradients have an entry for each length from 0 to `blocks`, and gradients a row per seed."""

    name: str
    origin: SampleInfo
    blocks: int
    measured_lengths: list[int]
    path_shares: list[float]
    log10_gradients: list[list[float]]  # of the mean norm of one path's gradient
    gradient_shares: list[list[float]]  # the two multiplied, and scaled to add up to 1


def study_paths(model: TrainedModel, settings: PathSettings, progress: Progress) -> PathResult:
    blocks = len(model.network.blocks())
    lengths = np.unique(np.linspace(0, blocks, MOST_LENGTHS).round()).astype(int).tolist()
    total = len(lengths) * settings.samples * settings.seeds
    batch = model.sample(settings.images or model.affordable(MULTIPLY_ADDS / total, 2, 32), progress)
    batch.check_room(model.network)
    paths = PathGradients(model.network, *batch.tensors(device_of(model.network)))

    logs = []
    with progress.task("Following paths", settings.seeds * sum(length + 2 for length in lengths)) as advance:
        for seed in settings.all_seeds:
            # All lengths take the start of the same random orders, which keeps the curve smooth.
            random, measured = np.random.default_rng(seed), []
            orders = [random.permutation(blocks).tolist() for _ in range(settings.samples)]
            for length in lengths:
                measured.append(
                    math.log10(_mean_norm(paths, [frozenset(order[:length]) for order in orders]))
                )
                advance(length + 2, f"length {length}")
            logs.append(np.interp(range(blocks + 1), lengths, measured))

    log_counts = np.array([math.log10(math.comb(blocks, length)) for length in range(blocks + 1)])
    shares = [_shares(log_counts + one) for one in logs]
    return PathResult(
        model.name,
        batch.origin,
        blocks,
        lengths,
        _shares(log_counts),
        [one.tolist() for one in logs],
        shares,
    )


def _mean_norm(paths: PathGradients, drawn: list[frozenset[int]]) -> float:
    norms = {path: float(paths.gradient(path).norm()) for path in set(drawn)}
    return max(float(np.mean([norms[path] for path in drawn])), sys.float_info.min)


def _shares(logarithms: np.ndarray) -> list[float]:
    amounts = 10 ** (logarithms - logarithms.max())
    return (amounts / amounts.sum()).tolist()
