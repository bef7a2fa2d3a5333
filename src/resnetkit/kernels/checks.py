"""Whether a layer and its input fit the kernels, which take raw addresses and check nothing."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from resnetkit.kernels.layers import Conv, Int16Conv, MaxPool, Norm
from resnetkit.kernels.pending import Pending, laid_out, readable, usable
from resnetkit.kernels.planning import Shape
from resnetkit.kernels.pooling import LARGEST_WINDOW
from resnetkit.kernels.processor import LANES, round_up
from resnetkit.kernels.schemes import Extent


def _per_channel(channels: int, *vectors: Tensor | None) -> bool:
    return all(v is None or (readable(v) and v.shape == (channels,) and v.is_contiguous()) for v in vectors)


def norm_fits(norm: Norm, channels: int, count: int) -> bool:
    whole = (norm.running_mean is None) == (norm.running_var is None)
    return whole and _per_channel(channels, *norm[:4]) and (count > 1 or not norm.training)


def _pair(setting: Any) -> tuple[int, int]:
    return (setting[0], setting[-1]) if isinstance(setting, tuple | list) else (setting, setting)


def extents_of(sides: Sequence[int], kernel: Any, stride: Any, padding: Any) -> tuple[Extent, Extent]:
    rows, columns = map(Extent, sides, _pair(kernel), _pair(stride), _pair(padding))
    return rows, columns


def convolution_obstacle(kernel: Sequence[int], padding: Any, dilation: Any, groups: int) -> str | None:
    """The setting that keeps a convolution off the kernels, if there is one."""
    if groups != 1:
        return "groups"
    if _pair(dilation) != (1, 1):
        return "dilation"
    return "uneven padding" if padding == "same" and not all(size % 2 for size in kernel) else None


def pool_obstacle(pool: MaxPool) -> str | None:
    (height, width), (above, before) = _pair(pool.kernel_size), _pair(pool.padding)
    found = {
        "dilation": _pair(pool.dilation) != (1, 1),
        "ceil_mode": pool.ceil_mode,
        "return_indices": pool.return_indices,
        "a large window": height * width > LARGEST_WINDOW,
        "wide padding": 2 * above > height or 2 * before > width,
    }
    return next((name for name, present in found.items() if present), None)


def halves(pool: MaxPool) -> bool:
    settings = pool.kernel_size, pool.stride or pool.kernel_size, pool.padding
    return list(map(_pair, settings)) == [(2, 2), (2, 2), (0, 0)]


class Convolution(NamedTuple):
    """A layer and its input, checked and laid out for the kernels."""

    x: Pending
    weight: Tensor
    bias: Tensor | None
    shape: Shape


def checked_convolution(
    value: Any, layer: Conv, norm: Norm | None, pooled_pixels: int = 1
) -> Convolution | None:
    weight, bias, value = layer.weight, layer.bias, usable(value)
    if value is None or not (readable(weight) and weight.dim() == 4 and weight.numel()):
        return None
    images, inputs, *sides = value.shape
    outputs, taken, *kernel = weight.shape
    if taken != inputs or convolution_obstacle(kernel, layer.padding, layer.dilation, layer.groups):
        return None
    stride, padding = _pair(layer.stride), layer.padding
    if padding == "valid":
        padding = 0
    elif padding == "same" and stride == (1, 1):
        padding = [size // 2 for size in kernel]
    if isinstance(padding, str) or min(_pair(padding)) < 0 or min(stride) < 1:
        return None
    rows, columns = extents_of(sides, kernel, stride, padding)
    if min(rows.outputs, columns.outputs) < 1 or not _per_channel(outputs, bias):
        return None
    if norm is not None and not norm_fits(
        norm, outputs, images * rows.outputs * columns.outputs // pooled_pixels
    ):
        return None
    shape = Shape(images, inputs, outputs, rows, columns, type(layer) is Int16Conv)
    if 2 * inputs <= LANES and columns.kernel > 1 and isinstance(value, Tensor) and not value.requires_grad:
        return _with_columns_as_channels(value, weight, bias, shape)
    if not weight.is_contiguous(memory_format=torch.channels_last):
        weight = weight.contiguous()
    return Convolution(laid_out(value), weight, bias, shape)


def _with_columns_as_channels(
    images: Tensor, weight: Tensor, bias: Tensor | None, shape: Shape
) -> Convolution:
    """A picture's three channels would fill little of a vector, but a window's row lies in one stretch.

    So that row becomes the channels of a pixel, in a view where neighbouring pixels overlap.
    """
    (count, channels, height, width), (_, kernel, stride, padding) = images.shape, shape.columns
    folded, places = kernel * channels, width + 2 * padding - kernel + 1
    padded = images.new_zeros(count, height, width + 2 * padding + LANES, channels)
    padded[:, :, padding : padding + width] = images.permute(0, 2, 3, 1)
    image, row, pixel, _ = padded.stride()
    raw = padded.as_strided((count, round_up(folded), height, places), (image, 1, row, pixel))
    weight = weight.permute(0, 2, 3, 1).contiguous().view(shape.outputs, -1, 1, folded).permute(0, 3, 1, 2)
    shape = shape._replace(inputs=folded, columns=Extent(places, 1, stride, 0))
    return Convolution(Pending(raw, folded), weight, bias, shape)
