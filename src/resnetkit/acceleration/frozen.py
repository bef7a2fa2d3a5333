"""`freeze(model)`: a snapshot of a model, for inference."""

import copy
from itertools import chain
from typing import Any

import torch
from torch import nn

from resnetkit.acceleration.accelerated import Accelerated, accelerate
from resnetkit.acceleration.coverage import Coverage
from resnetkit.kernels.constants import declare_constant
from resnetkit.kernels.layers import Precision
from resnetkit.support.progress import Progress


class Frozen:
    """Calls a private copy of a model, in evaluation mode and without gradients.

    It is no module, since it has no parameters that anyone may change. Several threads may call it at once.
    """

    def __init__(
        self, model: nn.Module, progress: Progress | None, precision: Precision, capture: bool
    ) -> None:
        own = _copied(model).eval().requires_grad_(False)
        for tensor in chain(own.parameters(), own.buffers()):
            declare_constant(tensor)
        self._fast = accelerate(own, progress, precision=precision, capture=capture)
        self._options = precision, capture

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with torch.no_grad():
            return self._fast.forward(*args, **kwargs)

    def __reduce__(self) -> tuple:
        return Frozen, (self._fast.original, None, *self._options)

    @property
    def coverage(self) -> Coverage:
        return self._fast.coverage

    def summary(self) -> str:
        return self._fast.summary()


def _copied(model: nn.Module) -> nn.Module:
    """Pruning and feature hooks leave results of a forward pass on a module, which `deepcopy` refuses."""
    values = (value for module in model.modules() for value in vars(module).values())
    results = [value for value in values if isinstance(value, torch.Tensor) and not value.is_leaf]
    return copy.deepcopy(model, {id(result): result.detach().clone() for result in results})


def freeze(
    model: nn.Module,
    progress: Progress | None = None,
    *,
    precision: Precision = "float32",
    capture: bool = True,
) -> Frozen:
    """A snapshot of `model` for inference on the CPU. Later changes to `model` do not reach it.

    Its weights are packed for the kernels once, which pays most for one picture at a time.
    `precision` and `capture` are as in `accelerate`.
    """
    return Frozen(model.original if isinstance(model, Accelerated) else model, progress, precision, capture)
