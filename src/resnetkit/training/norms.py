"""Batch-norm statistics: kept still in frozen layers, and fitted to the final weights in the others."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm as BatchNorm

from resnetkit.training.processes import ALONE, ProcessGroup


def is_frozen(norm: BatchNorm) -> bool:
    return norm.affine and not any(parameter.requires_grad for parameter in norm.parameters())


def start_training(module: nn.Module) -> None:
    """Training mode, except in batch norms whose parameters are frozen."""
    module.train()
    for layer in module.modules():
        if isinstance(layer, BatchNorm) and is_frozen(layer):
            layer.eval()


@torch.no_grad()
def refit_norms(module: nn.Module, batches: Iterable[Tensor], processes: ProcessGroup = ALONE) -> None:
    """Replace the running statistics, which lag behind the weights, by their mean over `batches`.

    Dropout and stochastic depth are off, as they will be when the statistics are used.
    """
    norms = [
        layer
        for layer in module.modules()
        if isinstance(layer, BatchNorm) and layer.track_running_stats and not is_frozen(layer)
    ]
    if not norms:
        return
    momenta = [norm.momentum for norm in norms]
    module.eval()
    statistics = [t for norm in norms for t in (norm.running_mean, norm.running_var) if t is not None]
    means = [each.clone() for each in statistics]
    try:
        for norm in norms:  # A momentum that changed with each batch would need a new graph for each.
            norm.train().momentum = 1.0
        for number, inputs in enumerate(batches, start=1):
            module(inputs)
            torch._foreach_lerp_(means, statistics, 1 / number)
    finally:
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.eval().momentum = momentum
    torch._foreach_copy_(statistics, means)
    processes.average(statistics)
