"""Layers on the kernels. Each takes a tensor or a `Pending` map, and puts off what it can.

Whatever the kernels do not fit (another dtype or device, a shape that is an error) goes to
PyTorch's operator, which then answers or raises as it always does.
"""

from dataclasses import replace
from typing import Any

from torch import Tensor

from resnetkit.kernels.activations import RELU, Activation, Curve
from resnetkit.kernels.checks import (
    Convolution,
    averaging,
    checked_convolution,
    extents_of,
    norm_fits,
    settings_of,
)
from resnetkit.kernels.dilation import on_grids
from resnetkit.kernels.functions import Convolve, Normalise, Pool, can_pool
from resnetkit.kernels.layers import AveragePool, Conv, MaxPool, Norm
from resnetkit.kernels.pending import Pending, laid_out, pending, tensor, usable

_HALVING = MaxPool(2)


def convolution(value: Any, layer: Conv, norm: Norm | None = None, keep: bool = False) -> Any:
    """`norm(layer(value))`. Set `keep` if others will read `value` too."""
    if (checked := checked_convolution(value, layer, norm)) is None:
        result = _dilated_or_stock(value, layer)
        return result if norm is None else batch_norm(result, norm)
    return _convolve(checked, norm, keep, pooled=False)


def _dilated_or_stock(value: Any, layer: Conv) -> Any:
    x = tensor(value)
    settings = settings_of(usable(x), layer)
    if settings is None or settings.dilation == (1, 1):
        return layer(x)

    def undilated(grids: Tensor, padding: list[int]) -> Tensor:
        return tensor(convolution(grids, layer._replace(padding=padding, dilation=1)))

    return on_grids(x, settings.kernel, settings.padding, settings.dilation, undilated)


def pooled_convolution(value: Any, layer: Conv, norm: Norm | None, keep: bool) -> Any:
    """The same, with a 2x2 max pool before the norm."""
    checked = checked_convolution(value, layer, norm, pooled_pixels=4)
    if checked is not None and can_pool(checked.shape, checked.weight):
        return _convolve(checked, norm, keep, pooled=True)
    full = convolution(value, layer, None, keep) if checked is None else _convolve(checked, None, keep, False)
    result = max_pool(full, _HALVING)
    return result if norm is None else batch_norm(result, norm)


def _convolve(checked: Convolution, norm: Norm | None, keep: bool, pooled: bool) -> Pending:
    x, weight, bias, shape, _ = checked
    keep = x.residual is not None or (keep and not x.plain)
    parameters = weight, bias, *((None, None) if norm is None else (norm.weight, norm.bias))
    raw, coefficients, computed = Convolve.apply(*x.parts, *parameters, norm, shape, keep, pooled)
    if keep:
        x.remember(computed)
    return Pending(raw, shape.outputs, coefficients)


def batch_norm(value: Any, norm: Norm) -> Any:
    x = pending(tensor(value))
    if x is None or not norm_fits(norm, x.channels, x.raw.numel() // x.raw.shape[1]):
        return norm(tensor(value))
    raw, coefficients = Normalise.apply(x.raw, norm.weight, norm.bias, norm, x.channels)
    return Pending(raw, x.channels, coefficients)


def activate(value: Any, activation: Activation) -> Any:
    x = usable(value)
    if not isinstance(x, Pending):
        return activation(tensor(value))
    if x.activation.curve or (x.residual is not None and activation != RELU):
        x = laid_out(tensor(x))
    return replace(x, activation=activation)


def add(first: Any, second: Any) -> Any:
    for branch, shortcut in (first, second), (second, first):
        if (
            isinstance(branch, Pending)
            and branch.tensor is None
            and branch.residual is None
            and not branch.activation.curve
        ):
            residual = pending(tensor(shortcut))
            if residual is not None and residual.shape == branch.shape and branch.tensor is None:
                return Pending(branch.raw, branch.channels, branch.coefficients, residual.raw)
    return tensor(first) + tensor(second)


def average_pool(value: Any, layer: AveragePool) -> Any:
    like = value.raw if isinstance(value, Pending) else value
    return convolution(value, averaging(layer, value.shape[1], like))


def max_pool(value: Any, layer: MaxPool) -> Any:
    if isinstance(value, Pending) and (value.residual is not None or value.activation.curve > Curve.RELU):
        value = tensor(value)  # These may change the order of the raw values.
    x = pending(value)
    if x is not None:
        extents = extents_of(
            x.raw.shape[2:], layer.kernel_size, layer.stride or layer.kernel_size, layer.padding
        )
        if min(extent.outputs for extent in extents) > 0:
            return replace(x, raw=Pool.apply(x.raw, x.coefficients, extents))
    return layer(tensor(value))
