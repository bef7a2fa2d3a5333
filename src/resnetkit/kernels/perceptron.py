"""Linear layers on each pixel of a map [images, height, width, channels], which are 1x1 convolutions."""

from typing import Any

from torch import Tensor

from resnetkit.kernels import operators
from resnetkit.kernels.activations import Activation
from resnetkit.kernels.finishing import FinishedConvolution
from resnetkit.kernels.layers import Conv
from resnetkit.kernels.pending import tensor

FEWEST_PIXELS = 16  # With fewer, packing the weights would be most of the work.


def perceptron(x: Tensor, *steps: Conv | Activation) -> Tensor:
    """The layers' weights are [outputs, inputs]."""
    value: Any = x.permute(0, 3, 1, 2)
    for step in steps:
        if isinstance(step, Activation):
            value = operators.activate(value, step)
        else:
            layer = step._replace(weight=step.weight[:, :, None, None])
            value = FinishedConvolution(False).apply(value, layer, None, None, False)
    return tensor(value).permute(0, 2, 3, 1).contiguous()
