"""Whether a layer and its input fit the kernels, which take raw addresses and check nothing."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from resnetkit.kernels.batch_norm import uses_batch
from resnetkit.kernels.pending import Pending, laid_out, readable, usable
from resnetkit.kernels.planning import Shape
from resnetkit.kernels.pooling import LARGEST_WINDOW
from resnetkit.kernels.processor import LANES, round_up
from resnetkit.kernels.schemes import Extent


def _per_channel(channels: int, *vectors: Tensor | None) -> bool:
    return all(v is None or (readable(v) and v.shape == (channels,) and v.is_contiguous()) for v in vectors)


def norm_fits(norm: nn.BatchNorm2d, channels: int, count: int) -> bool:
    vectors = norm.weight, norm.bias, norm.running_mean, norm.running_var
    whole = norm.num_features == channels and (vectors[2] is None) == (vectors[3] is None)
    if norm.training and (batches := norm.num_batches_tracked) is not None:
        whole &= batches.dtype is torch.int64 and batches.is_cpu and batches.numel() == 1
    return whole and _per_channel(channels, *vectors) and (count > 1 or not uses_batch(norm))


def _pair(setting: Any) -> tuple[int, int]:
    return (setting, setting) if isinstance(setting, int) else (setting[0], setting[-1])


def extents_of(sides: Sequence[int], kernel: Any, stride: Any, padding: Any) -> tuple[Extent, Extent]:
    rows, columns = map(Extent, sides, _pair(kernel), _pair(stride), _pair(padding))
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


def halves(pool: nn.MaxPool2d) -> bool:
    settings = pool.kernel_size, pool.stride or pool.kernel_size, pool.padding
    return list(map(_pair, settings)) == [(2, 2), (2, 2), (0, 0)]


class Convolution(NamedTuple):
    """A layer and its input, checked and laid out for the kernels."""

    x: Pending
    weight: Tensor
    bias: Tensor | None
    shape: Shape


def checked_convolution(
    value: Any, layer: nn.Conv2d, norm: nn.BatchNorm2d | None, pooled_pixels: int = 1
) -> Convolution | None:
    weight, bias, value = layer.weight, layer.bias, usable(value)
    if value is None or not (readable(weight) and weight.shape[1] == value.shape[1] and weight.numel()):
        return None
    images, inputs, *sides = value.shape
    outputs, _, *kernel = weight.shape
    rows, columns = extents_of(sides, kernel, layer.stride, _padding(layer))
    if min(rows.outputs, columns.outputs) < 1 or not _per_channel(outputs, bias):
        return None
    if norm is not None and not norm_fits(
        norm, outputs, images * rows.outputs * columns.outputs // pooled_pixels
    ):
        return None
    shape = Shape(images, inputs, outputs, rows, columns)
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
