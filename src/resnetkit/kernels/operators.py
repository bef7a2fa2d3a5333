"""Layers on the kernels. Each takes a tensor or a `Pending` map, and puts off what it can.

Whatever the kernels do not fit (another dtype or device, a shape that is an error) goes to the
layer itself, which then answers or raises as it always does.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from resnetkit.kernels.batch_norm import uses_batch
from resnetkit.kernels.functions import Compute, Convolve, Normalise, Pool
from resnetkit.kernels.planning import Shape
from resnetkit.kernels.pooling import LARGEST_WINDOW
from resnetkit.kernels.processor import LANES
from resnetkit.kernels.schemes import Extent


@dataclass(slots=True)
class Pending:
    """The map `relu?(raw * scale + shift + residual)`, not yet computed.

    Its tensors are channels-last, with `channels` padded to whole vectors.
    """

    raw: Tensor
    channels: int
    coefficients: Tensor | None = None
    residual: Tensor | None = None
    relu: bool = False
    tensor: Tensor | None = None  # once computed

    @property
    def shape(self) -> tuple[int, int, int, int]:
        images, _, height, width = self.raw.shape
        return images, self.channels, height, width

    @property
    def plain(self) -> bool:
        return self.coefficients is None and self.residual is None and not self.relu

    def remember(self, computed: Tensor) -> None:
        self.tensor = computed if computed.shape[1] == self.channels else computed[:, : self.channels]


def tensor(value: Any) -> Any:
    """A pending map as a tensor, the same one each time. Anything else stays as it is."""
    if not isinstance(value, Pending):
        return value
    if value.tensor is None:
        parts = value.raw, value.coefficients, value.residual, value.relu
        value.remember(value.raw if value.plain else Compute.apply(*parts))
    return value.tensor


def _pending(value: Any) -> Pending | None:
    """The value as the kernels read it, if they can."""
    if isinstance(value, Pending) and value.tensor is None:
        return value
    x = tensor(value)
    if not (_readable(x) and x.dim() == 4 and x.numel()):
        return None
    channels = x.shape[1]
    if channels % LANES:
        x = functional.pad(x.permute(0, 2, 3, 1), (0, -channels % LANES)).permute(0, 3, 1, 2)
    return Pending(x.contiguous(memory_format=torch.channels_last), channels)


def _readable(x: Any) -> bool:
    return (
        type(x) in (Tensor, nn.Parameter)
        and x.dtype is torch.float32
        and x.is_cpu
        and x.layout is torch.strided
    )


def _per_channel(channels: int, *vectors: Tensor | None) -> bool:
    return all(v is None or (_readable(v) and v.shape == (channels,) and v.is_contiguous()) for v in vectors)


def _norm_fits(norm: nn.BatchNorm2d, channels: int, count: int) -> bool:
    vectors = norm.weight, norm.bias, norm.running_mean, norm.running_var
    whole = norm.num_features == channels and (vectors[2] is None) == (vectors[3] is None)
    return whole and _per_channel(channels, *vectors) and (count > 1 or not uses_batch(norm))


def _pair(setting: Any) -> tuple[int, int]:
    return (setting, setting) if isinstance(setting, int) else (setting[0], setting[-1])


def _extents(x: Pending, kernel: Any, stride: Any, padding: Any) -> tuple[Extent, Extent]:
    rows, columns = map(Extent, x.raw.shape[2:], _pair(kernel), _pair(stride), _pair(padding))
    return rows, columns


def _padding(layer: nn.Conv2d) -> tuple[int, ...]:
    if isinstance(layer.padding, str):
        return tuple(size // 2 if layer.padding == "same" else 0 for size in layer.kernel_size)
    return layer.padding


def obstacle(layer: nn.Module) -> str | None:
    """The setting that keeps a convolution or a max pool off the kernels, if there is one."""
    found = {}
    if isinstance(layer, nn.Conv2d):
        found = {
            "groups": layer.groups != 1,
            "dilation": _pair(layer.dilation) != (1, 1),
            "padding other than zeros": layer.padding_mode != "zeros",
            "uneven padding": layer.padding == "same" and any(size % 2 == 0 for size in layer.kernel_size),
        }
    elif isinstance(layer, nn.MaxPool2d):
        (height, width), (above, before) = _pair(layer.kernel_size), _pair(layer.padding)
        found = {
            "dilation": _pair(layer.dilation) != (1, 1),
            "ceil_mode": layer.ceil_mode,
            "return_indices": layer.return_indices,
            "a large window": height * width > LARGEST_WINDOW,
            "wide padding": 2 * above > height or 2 * before > width,
        }
    return next((name for name, present in found.items() if present), None)


def convolution(value: Any, layer: nn.Conv2d, norm: nn.BatchNorm2d | None = None, keep: bool = False) -> Any:
    """`norm(layer(value))`. Set `keep` if others will read `value` too."""
    x, weight, bias = _pending(value), layer.weight, layer.bias
    if x is not None and _readable(weight) and weight.shape[1] == x.channels and weight.numel():
        rows, columns = _extents(x, weight.shape[2:], layer.stride, _padding(layer))
        shape = Shape(x.raw.shape[0], x.channels, weight.shape[0], rows, columns)
        count = shape.images * rows.outputs * columns.outputs
        fits = min(rows.outputs, columns.outputs) > 0 and _per_channel(shape.outputs, bias)
        if fits and (norm is None or _norm_fits(norm, shape.outputs, count)):
            if not weight.is_contiguous(memory_format=torch.channels_last):
                weight = weight.contiguous()
            keep = x.residual is not None or (keep and not x.plain)
            gamma, beta = (None, None) if norm is None else (norm.weight, norm.bias)
            parts = x.raw, x.coefficients, x.residual, x.relu
            raw, coefficients, computed = Convolve.apply(*parts, weight, bias, gamma, beta, norm, shape, keep)
            if keep:
                x.remember(computed)
            return Pending(raw, shape.outputs, coefficients)
    result = layer(tensor(value))
    return result if norm is None else norm(result)


def batch_norm(value: Any, norm: nn.BatchNorm2d) -> Any:
    x = _pending(tensor(value))
    if x is None or not _norm_fits(norm, x.channels, x.raw.numel() // x.raw.shape[1]):
        return norm(tensor(value))
    raw, coefficients = Normalise.apply(x.raw, norm.weight, norm.bias, norm)
    return Pending(raw, x.channels, coefficients)


def relu(value: Any) -> Any:
    if isinstance(value, Pending) and value.tensor is None:
        return replace(value, relu=True)
    return torch.relu(tensor(value))


def add(first: Any, second: Any) -> Any:
    for branch, shortcut in (first, second), (second, first):
        if (
            isinstance(branch, Pending)
            and branch.tensor is None
            and branch.residual is None
            and not branch.relu
        ):
            residual = _pending(tensor(shortcut))
            if residual is not None and residual.shape == branch.shape and branch.tensor is None:
                return replace(branch, residual=residual.raw)
    return tensor(first) + tensor(second)


def max_pool(value: Any, layer: nn.MaxPool2d) -> Any:
    x = _pending(tensor(value) if isinstance(value, Pending) and value.residual is not None else value)
    if x is not None:
        extents = _extents(x, layer.kernel_size, layer.stride or layer.kernel_size, layer.padding)
        if min(extent.outputs for extent in extents) > 0:
            return replace(x, raw=Pool.apply(x.raw, x.coefficients, extents))
    return layer(tensor(value))
