"""A trained network's error with blocks deleted or swapped (Veit, Wilber and Belongie 2016)."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.stats import kendalltau
from torch import nn

from resnetkit.acceleration import freeze, is_recordable
from resnetkit.studies.sample import Sample, SampleInfo
from resnetkit.studies.settings import LesionSettings
from resnetkit.studies.surgery import delete_blocks, keeps_shape, reorder_blocks, swappable
from resnetkit.studies.trained import TrainedModel
from resnetkit.support.progress import Advance, Progress

MULTIPLY_ADDS = 8e12  # for all trials; this is 1,000 pictures for ResNet-56
DELETED_SHARES = (0.08, 0.16, 0.25, 0.4, 0.6, 0.8)  # of the blocks that keep their shape
SWAPS = (1, 2, 4, 8, 16)


@dataclass(frozen=True)
class Deletion:
    block: int
    keeps_shape: bool
    error: float


@dataclass(frozen=True)
class SingleDeletions:
    """One network whole, and without each block in turn."""

    name: str
    error: float
    deletions: list[Deletion]


@dataclass(frozen=True)
class MultipleDeletion:
    blocks: list[int]
    seed: int
    error: float


@dataclass(frozen=True)
class Shuffle:
    swaps: int
    seed: int
    order: list[int]
    tau: float  # Kendall's: 1 for the trained order, and -1 for the reverse
    error: float


@dataclass(frozen=True)
class LesionResult:
    origin: SampleInfo
    chance: float
    residual: SingleDeletions
    plain: SingleDeletions | None
    several: list[MultipleDeletion]
    shuffles: list[Shuffle]


def study_lesion(
    model: TrainedModel, settings: LesionSettings, progress: Progress, plain: TrainedModel | None = None
) -> LesionResult:
    network = model.network
    removals = [(seed, blocks) for seed in settings.all_seeds for blocks in _removals(model, seed)]
    orders = [(seed, *drawn) for seed in settings.all_seeds for drawn in _orders(model, seed)]
    trials = len(removals) + len(orders) + sum(len(_deletable(one)) + 1 for one in (model, plain) if one)
    count = settings.images or model.affordable(MULTIPLY_ADDS / trials, 20, 1000)
    batch = model.sample(count, progress)
    plain_batch = plain.sample(count, progress) if plain else batch

    with progress.task("Trying lesions", trials) as advance:
        error = _scorer(batch, advance, progress)
        residual = _singles(model, error)
        beside = _singles(plain, _scorer(plain_batch, advance, progress)) if plain else None
        several = [
            MultipleDeletion(blocks, seed, error(delete_blocks(network, blocks))) for seed, blocks in removals
        ]
        shuffles = []
        for seed, swaps, order in orders:
            tau = float(kendalltau(sorted(order), order).statistic)
            shuffles.append(Shuffle(swaps, seed, order, tau, error(reorder_blocks(network, order))))
    return LesionResult(batch.origin, batch.chance, residual, beside, several, shuffles)


def _scorer(batch: Sample, advance: Advance, progress: Progress) -> Callable[[nn.Module], float]:
    def error(network: nn.Module) -> float:
        found = batch.error(network, freeze(network, progress, capture=is_recordable(network)))
        advance(1, f"error {found:.1%}")
        return found

    return error


def _singles(model: TrainedModel, error: Callable[[nn.Module], float]) -> SingleDeletions:
    network, blocks = model.network, model.network.blocks()
    whole = error(network)
    deletions = [
        Deletion(n, keeps_shape(blocks[n]), error(delete_blocks(network, [n]))) for n in _deletable(model)
    ]
    return SingleDeletions(model.name, whole, deletions)


def _deletable(model: TrainedModel) -> list[int]:
    """A plain block that changes shape has no shortcut to stand in for it."""
    return [n for n, block in enumerate(model.network.blocks()) if keeps_shape(block) or not block.plain]


def _removals(model: TrainedModel, seed: int) -> list[list[int]]:
    """Ever larger random sets of the blocks that keep their shape."""
    blocks = [number for number, block in enumerate(model.network.blocks()) if keeps_shape(block)]
    shuffled = np.random.default_rng(seed).permutation(blocks).tolist()
    counts = sorted({round(share * len(blocks)) for share in DELETED_SHARES} - {0})
    return [sorted(shuffled[:count]) for count in counts]


def _orders(model: TrainedModel, seed: int) -> list[tuple[int, list[int]]]:
    """The order of the blocks after ever more random swaps of two that have the same shape.

    The pairs form chains, so no swaps can undo each other.
    """
    groups, random = swappable(model.network), np.random.default_rng(seed)
    order, orders = list(range(len(model.network.blocks()))), []
    pairs = [pair for group in groups for pair in pairwise(random.permutation(group))]
    for swaps, (first, second) in enumerate(random.permutation(pairs)[: SWAPS[-1]], start=1):
        order[first], order[second] = order[second], order[first]
        if swaps in SWAPS:
            orders.append((swaps, order.copy()))
    return orders
