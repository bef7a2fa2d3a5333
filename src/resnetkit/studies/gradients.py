"""The gradient of each layer before any training, with and without shortcuts, batch norm and He's start."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Literal

import torch

from resnetkit.data import Dataset
from resnetkit.models import assemble
from resnetkit.studies.sample import SampleInfo, sample, shrunk
from resnetkit.studies.settings import GradientSettings
from resnetkit.studies.statistics import layer_statistics
from resnetkit.studies.zoo import Twin, seeded_network, twins
from resnetkit.support.progress import Progress

ALIVE = (1e-4, 1e4)  # norms that some ordinary learning rate can work with
Fate = Literal["alive", "vanishes", "explodes", "underflow", "overflow"]


@dataclass(frozen=True)
class GradientNorms:
    """One network's gradient norms, from its first convolution to its last."""

    depth: int
    plain: bool
    batch_norm: bool
    init: str
    seed: int
    fate: Fate
    weight_gradients: list[float]
    output_gradients: list[float]


@dataclass(frozen=True)
class GradientResult:
    origin: SampleInfo
    alive: tuple[float, float]
    probes: list[GradientNorms]


def fate(norms: list[float]) -> Fate:
    """What became of the gradient by the first layer. Overflow spoils a step, so it counts in any layer."""
    if not all(map(math.isfinite, norms)):
        return "overflow"
    if norms[0] < ALIVE[0]:
        return "vanishes" if norms[0] else "underflow"
    return "explodes" if norms[0] > ALIVE[1] else "alive"


def study_gradients(
    dataset: Dataset, settings: GradientSettings, device: torch.device, progress: Progress
) -> GradientResult:
    """One batch through each network in training mode, in float32 as training would be."""
    dataset = dataset.for_training(progress, keep_all=True)
    batch = sample(dataset.train, settings.images, shrunk(dataset, settings.size), progress)
    batch.check_room(assemble(Twin(settings.depths[-1], False, 0).architecture(dataset)).to(device))
    images, labels = batch.tensors(device)
    cases, probes = list(product((False, True), ("default", "he"), twins(settings))), []
    with progress.task("Measuring gradients", sum(twin.depth for *_, twin in cases)) as advance:
        for batch_norm, init, twin in cases:
            depth, plain, seed = twin
            advance(0, twin.name)
            network = seeded_network(twin.architecture(dataset, batch_norm=batch_norm, init=init), seed)
            layers = layer_statistics(network.to(device), images, labels)
            weights = [layer.weight_gradient or 0.0 for layer in layers]
            outputs = [layer.output_gradient or 0.0 for layer in layers]
            probes.append(
                GradientNorms(depth, plain, batch_norm, init, seed, fate(weights), weights, outputs)
            )
            advance(depth)
    return GradientResult(batch.origin, ALIVE, probes)
