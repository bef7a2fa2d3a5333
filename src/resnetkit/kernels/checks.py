"""Whether a layer and its input fit the kernels, which take raw addresses and check nothing."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from resnetkit.kernels.activations import Curve
from resnetkit.kernels.folding import Fold, folded
from resnetkit.kernels.layers import AveragePool, Conv, Int16Conv, MaxPool, Norm
from resnetkit.kernels.pending import Pending, laid_out, readable, tensor, usable
from resnetkit.kernels.planning import Shape
from resnetkit.kernels.pooling import LARGEST_WINDOW
from resnetkit.kernels.processor import LANES, PANEL
from resnetkit.kernels.schemes import Extent

NARROWEST_GROUP = 4  # channels; with fewer, the zeros between the groups would outweigh Winograd's gain
WIDEST_AVERAGE = 3  # A wider pool often takes in a whole map, and would fill one of `ABREAST` sums.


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


def _merged_groups(shape: Sequence[int], groups: int) -> int | None:
    """How many groups must make one band, so that it has whole panels. None if that wastes too much."""
    outputs, inputs = shape[0] // groups, shape[1]
    counts = range(1, PANEL // NARROWEST_GROUP + 1)
    return next((n for n in counts if groups % n == n * inputs % PANEL == n * outputs % PANEL == 0), None)


def _is_depthwise(shape: Sequence[int], groups: int) -> bool:
    return shape[0] == groups and shape[1] == 1


def convolution_obstacle(
    shape: Sequence[int], stride: Any, padding: Any, dilation: Any, groups: int
) -> str | None:
    """The setting that keeps a convolution off the kernels, if there is one. `shape` is the weight's."""
    strided = _pair(stride) != (1, 1)
    if groups != 1 and not _is_depthwise(shape, groups):
        merged = groups > 1 and shape[0] % groups == 0 and _merged_groups(shape, groups)
        if not merged or (merged > 1 and strided):  # With a stride, Winograd cannot make up for the zeros.
            return "groups"
    if max(_pair(dilation)) > 1 and (strided or (groups > 1 and _is_depthwise(shape, groups))):
        return "dilation"
    return "uneven padding" if padding == "same" and not all(size % 2 for size in shape[2:]) else None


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


def is_plain_average(pool: AveragePool) -> bool:
    """Whether it is a small depthwise convolution with equal weights."""
    whole = not pool.ceil_mode and (pool.count_include_pad or _pair(pool.padding) == (0, 0))
    return whole and not pool.divisor_override and max(_pair(pool.kernel_size)) <= WIDEST_AVERAGE


def averaging(pool: AveragePool, channels: int, like: Tensor) -> Conv:
    height, width = _pair(pool.kernel_size)
    weight = like.new_full((channels, 1, height, width), 1 / (height * width))
    return Conv(weight, None, pool.stride or pool.kernel_size, pool.padding, groups=channels)


def halves(pool: MaxPool) -> bool:
    settings = pool.kernel_size, pool.stride or pool.kernel_size, pool.padding
    return list(map(_pair, settings)) == [(2, 2), (2, 2), (0, 0)]


class Convolution(NamedTuple):
    """A layer and its input, checked and laid out for the kernels."""

    x: Pending
    weight: Tensor
    bias: Tensor | None
    shape: Shape
    fold: Fold | None = None  # what made `x` of the pictures


class Settings(NamedTuple):
    kernel: Sequence[int]
    padding: tuple[int, int]
    dilation: tuple[int, int]
    extents: tuple[Extent, Extent]  # without the dilation


def settings_of(value: Pending | Tensor | None, layer: Conv) -> Settings | None:
    """The layer's settings as numbers, if the kernels can run it on that input."""
    weight, _, stride, padding, dilation, groups = layer
    if value is None or not readable(weight):
        return None
    padding = padding if isinstance(padding, str) else _pair(padding)
    return _settings(value.shape[1:], weight.shape, _pair(stride), padding, _pair(dilation), groups)


@lru_cache(maxsize=4096)
def _settings(
    picture: tuple[int, ...], weight: torch.Size, stride: Any, padding: Any, dilation: Any, groups: int
) -> Settings | None:
    if len(weight) != 4 or not weight.numel() or weight[1] * groups != picture[0]:
        return None
    if convolution_obstacle(weight, stride, padding, dilation, groups):
        return None
    kernel = weight[2:]
    if padding == "valid":
        padding = 0, 0
    elif padding == "same" and stride == (1, 1):
        padding = tuple(size // 2 * step for size, step in zip(kernel, dilation, strict=True))
    if isinstance(padding, str) or min(padding) < 0 or min(*stride, *dilation) < 1:
        return None
    axes = zip(picture[1:], kernel, padding, dilation, strict=True)
    fits = all(side + 2 * pad > step * (size - 1) for side, size, pad, step in axes)
    extents = extents_of(picture[1:], kernel, stride, padding)
    return Settings(kernel, padding, dilation, extents) if fits else None


def checked_convolution(
    value: Any, layer: Conv, norm: Norm | None, pooled_pixels: int = 1
) -> Convolution | None:
    weight, bias, value = layer.weight, layer.bias, usable(value)
    settings = settings_of(value, layer)
    if value is None or settings is None or settings.dilation != (1, 1):
        return None
    (images, inputs, _, _), outputs, (rows, columns) = value.shape, weight.shape[0], settings.extents
    if not _per_channel(outputs, bias):
        return None
    if norm is not None and not norm_fits(
        norm, outputs, images * rows.outputs * columns.outputs // pooled_pixels
    ):
        return None
    shape = Shape(images, inputs, outputs, rows, columns, type(layer) is Int16Conv)
    if layer.groups > 1:
        merged = _merged_groups(weight.shape, layer.groups) or 1
        weight, shape = _in_bands(weight, layer.groups, merged), shape._replace(bands=layer.groups // merged)
    elif 2 * inputs <= LANES and columns.kernel > 1 and isinstance(value, Tensor) and not value.requires_grad:
        fold, weight, shape = folded(weight, shape)
        return Convolution(Pending(fold(value), fold.seen), weight, bias, shape, fold)
    if not weight.is_contiguous(memory_format=torch.channels_last):
        weight = weight.contiguous()
    x = laid_out(value)
    if x.activation.curve > Curve.RELU and not (shape.depthwise or rows.kernel == columns.kernel == 1):
        x = laid_out(tensor(x))  # Overlapping windows would each compute it again.
    return Convolution(x, weight, bias, shape)


def _in_bands(weight: Tensor, groups: int, merged: int) -> Tensor:
    """The weights of fewer and wider groups that do the same, with zeros between the narrow ones."""
    if merged == 1:
        return weight
    blocks = weight.unflatten(0, (groups // merged, merged, -1)).unsqueeze(3)
    diagonal = torch.eye(merged, dtype=weight.dtype, device=weight.device)[:, None, :, None, None, None]
    return (blocks * diagonal).flatten(3, 4).flatten(0, 2)
