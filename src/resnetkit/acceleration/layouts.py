"""The kernels make channels-last maps. Other code gets the layout that the plain model would give it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from resnetkit.kernels.activations import RELU
from resnetkit.kernels.pending import Pending, tensor


def strides_of(shape: Sequence[int], layout: torch.memory_format) -> tuple[int, ...]:
    _, channels, height, width = shape
    if layout is torch.channels_last:
        return height * width * channels, 1, width * channels, channels
    return channels * height * width, height * width, width, 1


def _in_layout(x: Tensor, layout: torch.memory_format) -> Tensor:
    """Unlike `contiguous`, also sets the strides of dimensions of size 1, which later operators go by."""
    return x if x.stride() == strides_of(x.shape, layout) else x.clone(memory_format=layout)


def exposed(value: Any, layout: torch.memory_format) -> Tensor:
    """A map that any code may view, keep or change in place."""
    x = tensor(value)
    if isinstance(value, Pending) and value.activation == RELU and x.requires_grad:  # Backward reads it.
        return x.clone(memory_format=layout)
    return _in_layout(x, layout)


class _GradientInLayout(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layout: torch.memory_format) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.layout = layout
        return x.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, None]:
        return None if gradient is None else _in_layout(gradient, ctx.layout), None


def admitted(x: Tensor, layout: torch.memory_format) -> Tensor:
    """Other code's map on its way to the kernels. Its gradient will come back in `layout`."""
    return _GradientInLayout.apply(x, layout) if x.requires_grad and torch.is_grad_enabled() else x
