"""Triton kernels for all that lies between two convolutions: max pool, batch norm, addition, ReLU.

These steps only move memory, so their cost is the number of passes over the map. A channels-last map is a
matrix with a row for each pixel. Program (i, j) takes the j-th band of columns, in every n-th tile of rows.
Sums over rows go through a table of partial sums, and not through atomics, whose order would vary.

`fit` is (4, channels) in float32: batch norm's mean, inverse deviation, scale and shift.
"""
# mypy: disable-error-code="no-untyped-def"

from functools import partial

import triton
import triton.language as tl

ROWS = tl.constexpr(32)  # of a tile: with four warps, each thread loads twice 16 bytes of bfloat16
BAND = tl.constexpr(64)  # columns: one 128-byte line of bfloat16
PARTS = tl.constexpr(512)  # the most programs along the rows: about four for each multiprocessor
SLIVER = tl.constexpr(8)  # columns whose partial sums one program adds up


class Kernel:
    """`triton.jit` with our options. Triton warns unless it is told whether to fuse multiply and add."""

    def __init__(self, function):
        # Triton compiles again for sizes that divide by 16. Only for the channels does that gain anything.
        self.jitted = triton.jit(function, do_not_specialize=["rows", "height", "width", "parts"])

    def __getitem__(self, grid):
        return partial(self.jitted[grid], enable_fp_fusion=True)


@triton.jit
def _band(channels):
    column = tl.program_id(1) * BAND + tl.arange(0, BAND)[None, :]
    return column, column < channels


@triton.jit
def _tile(start, rows, channels):
    """A tile's row numbers, its offsets in the map, and which of them exist."""
    column, real = _band(channels)
    row = start + tl.arange(0, ROWS)[:, None]
    return row, row * channels + column, (row < rows) & real


@triton.jit
def _line(table, number, channels):
    column, real = _band(channels)
    return tl.load(table + number * channels + column, real, 0.0).to(tl.float32)


@triton.jit
def _corner(row, corner, height, width, channels):
    """Offsets in the map of `height` x `width` pixels, for one corner of each pooled pixel's window."""
    column, _ = _band(channels)
    across, down = width // 2, height // 2
    y, x = 2 * (row // across % down) + corner // 2, 2 * (row % across) + corner % 2
    return ((row // (across * down) * height + y) * width + x) * channels + column


@triton.jit
def _put_sums(sums, first, second, channels):
    column, real = _band(channels)
    place = sums + 2 * tl.program_id(0) * channels + column
    tl.store(place, tl.sum(first, 0, keep_dims=True), real)
    tl.store(place + channels, tl.sum(second, 0, keep_dims=True), real)


@triton.jit
def _total_sums(sums, parts, channels):
    column, part = tl.program_id(0) * SLIVER + tl.arange(0, SLIVER), tl.arange(0, PARTS)[:, None]
    place, live = sums + 2 * part * channels + column[None, :], (part < parts) & (column[None, :] < channels)
    first, second = tl.load(place, live, 0.0), tl.load(place + channels, live, 0.0)
    return column, column < channels, tl.sum(first, 0), tl.sum(second, 0)


@triton.jit
def _relu(z):
    return tl.where(z < 0, 0.0, z)  # unlike a maximum, this keeps NaN


@Kernel
def sum_moments(x, pooled, winners, sums, rows, height, width, channels):
    """Partial sums of each channel and of its square, after a 2x2 max pool if there is a `pooled`.

    Both are taken around the first pixel, so that a large mean does not drown the variance.
    """
    origin = _line(x, 0, channels)
    first, second = tl.zeros((ROWS, BAND), tl.float32), tl.zeros((ROWS, BAND), tl.float32)
    for start in range(tl.program_id(0) * ROWS, rows, tl.num_programs(0) * ROWS):
        row, at, live = _tile(start, rows, channels)
        if pooled is None:
            value = tl.load(x + at, live, 0.0)
        else:
            value = tl.load(x + _corner(row, 0, height, width, channels), live, 0.0)
            winner = tl.zeros((ROWS, BAND), tl.int8)
            for corner in tl.static_range(1, 4):
                rival = tl.load(x + _corner(row, corner, height, width, channels), live, 0.0)
                wins = (rival > value) | (rival != rival)
                value, winner = tl.where(wins, rival, value), tl.where(wins, corner, winner).to(tl.int8)
            tl.store(pooled + at, value, live)
            tl.store(winners + at, winner, live)
        centred = tl.where(live, value.to(tl.float32) - origin, 0.0)
        first += centred
        second += centred * centred
    _put_sums(sums, first, second, channels)


@Kernel
def fit_norm(x, sums, weight, bias, means, variances, batches, fit, momentum, epsilon, parts, rows, channels):
    """From those sums to `fit`, and to the layer's running statistics."""
    column, real, first, second = _total_sums(sums, parts, channels)
    variance = tl.maximum(second / rows - (first / rows) * (first / rows), 0.0, tl.PropagateNan.ALL)
    mean = first / rows + tl.load(x + column, real).to(tl.float32)
    inverse = 1 / tl.sqrt(variance + epsilon)
    scale = inverse * tl.load(weight + column, real)
    tl.store(fit + column, mean, real)
    tl.store(fit + channels + column, inverse, real)
    tl.store(fit + 2 * channels + column, scale, real)
    tl.store(fit + 3 * channels + column, tl.load(bias + column, real) - mean * scale, real)
    unbiased = variance * rows / (rows - 1)
    tl.store(means + column, (1 - momentum) * tl.load(means + column, real) + momentum * mean, real)
    tl.store(
        variances + column, (1 - momentum) * tl.load(variances + column, real) + momentum * unbiased, real
    )
    if tl.program_id(0) == 0:
        tl.atomic_add(batches, 1)


@Kernel
def normalise(x, shortcut, fit, out, rows, channels, RELU: tl.constexpr):
    """out = relu(scale * x + shift + shortcut)"""
    scale, shift = _line(fit, 2, channels), _line(fit, 3, channels)
    for start in range(tl.program_id(0) * ROWS, rows, tl.num_programs(0) * ROWS):
        _, at, live = _tile(start, rows, channels)
        z = tl.load(x + at, live).to(tl.float32) * scale + shift
        if shortcut is not None:
            z += tl.load(shortcut + at, live).to(tl.float32)
        tl.store(out + at, _relu(z) if RELU else z, live)


@Kernel
def sum_gradients(d_out, x, shortcut, fit, d_shortcut, sums, rows, channels, RELU: tl.constexpr):
    """Partial sums of the gradients of batch norm's bias and weight, and the shortcut's gradient."""
    mean, inverse = _line(fit, 0, channels), _line(fit, 1, channels)
    scale, shift = _line(fit, 2, channels), _line(fit, 3, channels)
    first, second = tl.zeros((ROWS, BAND), tl.float32), tl.zeros((ROWS, BAND), tl.float32)
    for start in range(tl.program_id(0) * ROWS, rows, tl.num_programs(0) * ROWS):
        _, at, live = _tile(start, rows, channels)
        value = tl.load(x + at, live, 0.0).to(tl.float32)
        z = value * scale + shift
        if shortcut is not None:
            z += tl.load(shortcut + at, live, 0.0).to(tl.float32)
        gradient = tl.load(d_out + at, live, 0.0).to(tl.float32)
        if RELU:
            gradient = tl.where(z <= 0, 0.0, gradient)
        if shortcut is not None:
            tl.store(d_shortcut + at, gradient, live)
        first += gradient
        second += gradient * (value - mean)
    _put_sums(sums, first, second * inverse, channels)


@Kernel
def total_gradients(sums, d_bias, d_weight, parts, channels):
    column, real, first, second = _total_sums(sums, parts, channels)
    tl.store(d_bias + column, first, real)
    tl.store(d_weight + column, second, real)


@Kernel
def input_gradient(
    d_out, x, winners, fit, d_bias, d_weight, d_x, rows, height, width, channels, RELU: tl.constexpr
):
    """Back through ReLU and batch norm, and then to each window's winner if there was a pool."""
    mean, inverse = _line(fit, 0, channels), _line(fit, 1, channels)
    scale, shift = _line(fit, 2, channels), _line(fit, 3, channels)
    level, slope = _line(d_bias, 0, channels) / rows, _line(d_weight, 0, channels) * inverse / rows
    for start in range(tl.program_id(0) * ROWS, rows, tl.num_programs(0) * ROWS):
        row, at, live = _tile(start, rows, channels)
        value = tl.load(x + at, live).to(tl.float32)
        gradient = tl.load(d_out + at, live).to(tl.float32)
        if RELU:
            gradient = tl.where(value * scale + shift <= 0, 0.0, gradient)
        gradient = scale * (gradient - level - slope * (value - mean))
        if winners is None:
            tl.store(d_x + at, gradient, live)
        else:
            winner = tl.load(winners + at, live)
            for corner in tl.static_range(4):
                place = d_x + _corner(row, corner, height, width, channels)
                tl.store(place, tl.where(winner == corner, gradient, 0.0), live)


@Kernel
def whiten(images, filters, out, rows, height, width, WIDTH: tl.constexpr):
    """The whitening stem, from 3 channels to 24, as a product of 2x2 patches (128, 12) and filters (12, 24).

    A patch at the last row or column repeats it. cuDNN would first copy the images to pad their channels.
    """
    row = tl.program_id(0) * 128 + tl.arange(0, 128)[:, None]
    tap, column = tl.arange(0, 16)[None, :], tl.arange(0, 32)[None, :]
    down, right = (
        (tap >= 6) & (row // width % height < height - 1),
        (tap % 6 >= 3) & (row % width < width - 1),
    )
    pixel = row + tl.where(down, width, 0) + tl.where(right, 1, 0)
    patches = tl.load(images + 3 * pixel + tap % 3, (row < rows) & (tap < 12), 0.0)
    weights = tl.load(filters + 12 * column + tap.T, (column < 24) & (tap.T < 12), 0.0)
    z = tl.dot(patches.to(out.dtype.element_ty), weights.to(out.dtype.element_ty), input_precision="ieee")
    tl.store(out + WIDTH * row + column, _relu(z), (row < rows) & (column < WIDTH))
