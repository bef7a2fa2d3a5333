"""Wide networks on little data, for which a recipe's Muon would be most of the work.

Orthogonalising the filters costs the same for any batch. For ResNet-18 on a few dozen 8-pixel digits, that is
several times the arithmetic of the forward and backward passes.
"""

from dataclasses import replace

from torch import nn

from resnetkit.data import Dataset
from resnetkit.models import Architecture, outline
from resnetkit.models.summary import summarise
from resnetkit.support.progress import Progress
from resnetkit.training.config import Typed
from resnetkit.training.recipes import Recipe

PASSES = 3  # a backward pass costs about two forward ones


def suited(
    defaults: Recipe, design: Architecture, dataset: Dataset, typed: Typed, progress: Progress
) -> Recipe:
    """`defaults`, or where Muon would outweigh the passes, AdamW on pictures that are not enlarged."""
    if defaults.optimiser != "muon" or "optimiser" in typed or design.stem == "whitening":
        return defaults
    size = min(defaults.size, dataset.preprocessing.size)
    batch_size = int(typed.get("batch_size", defaults.batch_size))
    passes = PASSES * batch_size * summarise(design, max(size)).multiply_adds
    if defaults.muon_iterations * _iteration_cost(design) <= passes:
        return defaults
    progress.note(
        f"The optimiser is AdamW, since on these pictures Muon would be most of the work for {design.name}. "
        "--set optimiser=muon overrides that."
    )
    return replace(
        defaults,
        size=size,
        optimiser="adamw",
        lr=0.002,
        momentum=0.9,
        warmup=0.05,
        norm_bias_lr_scale=1.0,
        norm_weight_lr_scale=1.0,
    )


def _iteration_cost(design: Architecture) -> int:
    """The multiply-adds of one plain Newton-Schulz iteration on every convolution's filters."""
    layers = [layer for layer in outline(design).modules() if isinstance(layer, nn.Conv2d)]
    matrices = (sorted(layer.weight.flatten(1).shape) for layer in layers)
    return sum(short**2 * (2 * long + short) for short, long in matrices)
