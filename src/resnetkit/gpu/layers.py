"""The fused layers, with gradients. Each leaves to PyTorch the cases that its kernels do not cover."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from resnetkit.gpu import kernels

MOST_ELEMENTS = 2**30  # of a map, so that offsets fit 32 bits
LAYOUT = torch.channels_last
WIDTH = 32


def batch_norm(x: Tensor, norm: nn.BatchNorm2d, shortcut: Tensor | None, pool: bool, relu: bool) -> Tensor:
    """`relu(norm(pool(x)) + shortcut)`. The pool takes the maximum of 2x2 pixels."""
    rows = len(x) * (x.shape[2] // (1 + pool)) * (x.shape[3] // (1 + pool))
    if norm.training and rows > 1 and x.numel() <= MOST_ELEMENTS:
        if shortcut is not None:
            shortcut = shortcut.to(x.dtype).contiguous(memory_format=LAYOUT)
        x = x.contiguous(memory_format=LAYOUT)
        return _BatchNorm.apply(x, shortcut, norm.weight, norm.bias, norm, pool, relu)
    x = norm(F.max_pool2d(x, 2) if pool else x)
    x = x if shortcut is None else x + shortcut
    return x.relu() if relu else x


def whiten_and_convolve(images: Tensor, pad: nn.Module, whiten: nn.Conv2d, conv: nn.Conv2d) -> Tensor:
    """`conv(relu(whiten(pad(images))))`: the stem of `QuickNet`, and its first convolution."""
    count, channels, height, width = images.shape
    kind, rows = images.device.type, count * height * width
    if images.requires_grad or whiten.weight.requires_grad or channels != 3 or 32 * rows > MOST_ELEMENTS:
        return conv(whiten(pad(images)).relu())
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else images.dtype
    out = torch.empty(count, WIDTH, height, width, dtype=dtype, device=images.device, memory_format=LAYOUT)
    images, filters = (tensor.contiguous(memory_format=LAYOUT) for tensor in (images, whiten.weight))
    kernels.whiten[_blocks(rows, 128),](images, filters, out, rows, height, width, WIDTH)
    return F.conv2d(out, F.pad(conv.weight, (0, 0, 0, 0, 0, WIDTH - conv.in_channels)), padding=conv.padding)


def _blocks(count: int, size: int) -> int:
    return -(-count // size)


class _BatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        shortcut: Tensor | None,
        weight: Tensor,
        bias: Tensor,
        norm: nn.BatchNorm2d,
        pool: bool,
        relu: bool,
    ) -> Tensor:
        count, channels, height, width = ctx.shape = x.shape
        sides = (height // 2, width // 2) if pool else (height, width)
        out = torch.empty(count, channels, *sides, dtype=x.dtype, device=x.device, memory_format=LAYOUT)
        pooled = torch.empty_like(out) if pool else None
        winners = torch.empty_like(out, dtype=torch.int8) if pool else None
        rows, grid, slivers, sums = _plan(out)
        fit = sums.new_empty(4, channels)

        kernels.sum_moments[grid](x, pooled, winners, sums, rows, height, width, channels)
        running = norm.running_mean, norm.running_var, norm.num_batches_tracked
        kernels.fit_norm[slivers](
            x, sums, weight, bias, *running, fit, norm.momentum, norm.eps, len(sums), rows, channels
        )
        x = x if pooled is None else pooled
        kernels.normalise[grid](x, shortcut, fit, out, rows, channels, relu)
        ctx.save_for_backward(x, shortcut, winners, fit)
        ctx.relu = relu
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        (x, shortcut, winners, fit), relu = ctx.saved_tensors, ctx.relu
        _, channels, height, width = ctx.shape
        d_out = d_out.contiguous(memory_format=LAYOUT)
        rows, grid, slivers, sums = _plan(x)
        d_shortcut = None if shortcut is None else torch.empty_like(x)
        d_bias, d_weight = sums.new_empty(channels), sums.new_empty(channels)
        d_x = torch.empty(ctx.shape, dtype=x.dtype, device=x.device, memory_format=LAYOUT)
        if winners is not None and (height % 2 or width % 2):  # the last row or column is in no window
            d_x.zero_()

        kernels.sum_gradients[grid](d_out, x, shortcut, fit, d_shortcut, sums, rows, channels, relu)
        kernels.total_gradients[slivers](sums, d_bias, d_weight, len(sums), channels)
        if d_shortcut is not None:  # which has been through ReLU already
            d_out, relu = d_shortcut, False
        kernels.input_gradient[grid](
            d_out, x, winners, fit, d_bias, d_weight, d_x, rows, height, width, channels, relu
        )
        return d_x, d_shortcut, d_weight, d_bias, None, None, None


def _plan(x: Tensor) -> tuple[int, tuple[int, int], tuple[int], Tensor]:
    """The map's rows, the grids of kernels over it and over its channels, and room for partial sums."""
    channels = x.shape[1]
    rows = x.numel() // channels
    grid = min(_blocks(rows, kernels.ROWS.value), kernels.PARTS.value), _blocks(channels, kernels.BAND.value)
    sums = x.new_empty(grid[0], 2, channels, dtype=torch.float32)
    return rows, grid, (_blocks(channels, kernels.SLIVER.value),), sums
