"""The arguments of the PyTorch functions that the kernels stand in for, under PyTorch's names.

Calling a layer runs PyTorch's own operator, which takes whatever the kernels do not.
"""

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from resnetkit.support.errors import unknown


class Conv(NamedTuple):
    weight: Tensor
    bias: Tensor | None = None
    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: int = 1

    def __call__(self, x: Tensor) -> Tensor:
        return torch.conv2d(x, *self)


class Int16Conv(Conv):
    """A convolution that may multiply in int16, where that is faster."""

    __slots__ = ()


Precision = Literal["float32", "int16"]


def convolution_in(precision: str) -> type[Conv]:
    kinds = {"float32": Conv, "int16": Int16Conv}
    if precision not in kinds:
        raise unknown("precision", precision, kinds)
    return kinds[precision]


class Norm(NamedTuple):
    """Batch norm. Out of training and without statistics, it is only a scale and a shift for each channel."""

    running_mean: Tensor | None
    running_var: Tensor | None
    weight: Tensor | None = None
    bias: Tensor | None = None
    training: bool = False
    momentum: float = 0.1
    eps: float = 1e-5

    @classmethod
    def affine(cls, scale: Tensor, shift: Tensor) -> Norm:
        return cls(None, None, scale.reshape(-1), shift.reshape(-1), eps=0.0)

    def __call__(self, x: Tensor) -> Tensor:
        if self.training or self.running_mean is not None or self.weight is None or self.bias is None:
            return functional.batch_norm(x, *self)
        return x * self.weight[:, None, None] + self.bias[:, None, None]


class AveragePool(NamedTuple):
    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor_override: int | None = None


class MaxPool(NamedTuple):
    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    dilation: Any = 1
    ceil_mode: bool = False
    return_indices: bool = False

    def __call__(self, x: Tensor) -> Tensor:
        return functional.max_pool2d(x, **self._asdict())
