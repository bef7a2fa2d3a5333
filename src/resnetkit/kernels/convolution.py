"""The one convolution kernel: forward, the input's gradient and the weights' gradient.

A thread reads a block of windows from the source, multiplies them by packed weights and writes the
tiles to the sink, all within its cache. The input's gradient is the same computation with the
output's gradient as the source. The weights' gradient is the product of the very same windows with a
*partner*: the map that has the sink's shape. So both gradients share one transformed source.
"""

import threading
from typing import Any, NamedTuple

import torch

from resnetkit.kernels.filters import Filters, move_filters
from resnetkit.kernels.launch import address, helper, kernel, part
from resnetkit.kernels.maps import (
    Sink,
    Source,
    Tile,
    read_partner,
    read_pixel,
    read_window,
    write_pixel,
    write_tile,
)
from resnetkit.kernels.matmul import Left, Panels, matmul
from resnetkit.kernels.planning import Layout, Plan
from resnetkit.kernels.processor import LANES, PANEL
from resnetkit.kernels.schemes import Axis
from resnetkit.kernels.simd import floats, integers

NO_SOURCE = Source(*[0] * len(Source._fields))


class Job(NamedTuple):
    rows: Axis
    columns: Axis
    filters: Filters
    layout: Layout
    source: Source
    partner: Source  # without data if the weights need no gradient
    sink: Sink  # without data if only the weights need one
    weight: int
    gradients: int  # [groups, *weight.shape], each with the weight's strides
    weight_size: int
    scratch: int


class Block(NamedTuple):
    """Consecutive tiles, and consecutive output channels."""

    tile: int
    tiles: int
    channel: int
    channels: int


@helper
def _locate(job: Job, tile: int) -> tuple[int, int, int]:
    """A tile's image, and its row and column among that image's tiles."""
    line, column = divmod(tile, job.columns.tiles)
    image, row = divmod(line, job.rows.tiles)
    return image, row, column


@helper
def _advance(job: Job, image: int, row: int, column: int) -> tuple[int, int, int]:
    if column + 1 < job.columns.tiles:
        return image, row, column + 1
    return (image, row + 1, 0) if row + 1 < job.rows.tiles else (image + 1, 0, 0)


@helper
def _read_windows(job: Job, block: Block, windows: int) -> None:
    rows, columns, place = job.rows, job.columns, job.layout.window_place
    image, row, column = _locate(job, block.tile)
    for t in range(block.tiles):
        top, left = rows.origin + row * rows.step, columns.origin + column * columns.step
        out = windows + t * job.layout.window_tile
        if job.filters.winograd:
            read_window(job.source, Tile(image, top, left, 0, job.filters.inputs), out, place)
        else:
            for y in range(top, top + rows.window):
                for x in range(left, left + columns.window):
                    read_pixel(job.source, Tile(image, y, x, 0, job.filters.inputs), out, 0)
                    out += place
        image, row, column = _advance(job, image, row, column)


@helper
def _move_tiles(job: Job, block: Block, results: int, share: int, write: bool) -> None:
    """Write the results to the sink, or read the partner's tiles into their place."""
    height, width, place = job.rows.tile, job.columns.tile, job.layout.result_place
    image, row, column = _locate(job, block.tile)
    for t in range(block.tiles):
        tile = Tile(image, row * height, column * width, block.channel, block.channels)
        at = results + t * job.layout.result_tile
        if job.filters.winograd and write:
            write_tile(job.sink, tile, at, place, share)
        elif job.filters.winograd:
            read_partner(job.partner, tile, at, place)
        else:
            for y in range(tile.top, tile.top + height):
                for x in range(tile.left, tile.left + width):
                    pixel = Tile(image, y, x, block.channel, block.channels)
                    if write:
                        write_pixel(job.sink, pixel, at, 0, share)
                    else:
                        read_pixel(job.partner, pixel, at, 0)
                    at += place
        image, row, column = _advance(job, image, row, column)


@helper
def _multiply(job: Job, block: Block, scratch: int, for_weights: bool) -> None:
    """results = windows @ weights, or else: the weights' gradient += windows.T @ partner."""
    layout, table = job.layout, integers(job.layout.products)
    for p in range(0, 5 * layout.product_count, 5):
        windows, packed, depth = scratch + table[p], scratch + layout.packed + table[p + 1], table[p + 3]
        results = Panels(scratch + layout.results + table[p + 2], layout.result_tile, PANEL)
        if not for_weights:
            left, weights = (
                Left(windows, layout.window_tile, 1),
                Panels(packed, PANEL, job.filters.packed_panel),
            )
            matmul(left, weights, results, block.tiles, block.channels, depth, table[p + 4] > 0)
        elif depth:
            gradient = Panels(packed + layout.packed_size, PANEL, job.filters.packed_panel)
            left = Left(windows, 1, layout.window_tile)
            matmul(left, results, gradient, depth, block.channels, block.tiles, depth > 0)


@kernel(Job)
def convolution_kernel(jobs: Any, share: int) -> None:
    job = jobs[0]
    layout, filters = job.layout, job.filters
    scratch = job.scratch + share * layout.scratch
    packed, gradient = scratch + layout.packed, scratch + layout.packed + layout.packed_size
    group, split = divmod(share, layout.splits)
    first_tile, end_tile = part(layout.tiles, layout.groups, group)
    first_panel, end_panel = part((filters.outputs + PANEL - 1) // PANEL, layout.splits, split)
    end_channel = min(end_panel * PANEL, (filters.outputs + LANES - 1) // LANES * LANES)

    windows_of = -1
    for channel in range(first_panel * PANEL, end_channel, layout.span):
        channels = min(layout.span, end_channel - channel)
        if job.sink.data:
            move_filters(filters, job.weight, packed, channel, channels, True)
        if job.partner.data:
            for i in range(layout.packed_size):
                floats(gradient)[i] = 0.0
        for tile in range(first_tile, end_tile, layout.block):
            block = Block(tile, min(layout.block, end_tile - tile), channel, channels)
            if windows_of != tile:
                _read_windows(job, block, scratch)
                windows_of = tile
            if job.partner.data:
                _move_tiles(job, block, scratch + layout.results, share, False)
                _multiply(job, block, scratch, True)
            if job.sink.data:
                _multiply(job, block, scratch, False)
                _move_tiles(job, block, scratch + layout.results, share, True)
        if job.partner.data:
            move_filters(filters, job.gradients + group * job.weight_size, gradient, channel, channels, False)


_local = threading.local()


def _scratch(size: int) -> torch.Tensor:
    """Memory that the calling thread reuses from layer to layer, so that it stays in the caches."""
    if not hasattr(_local, "scratch") or len(_local.scratch) < size:
        _local.scratch = torch.zeros(size, dtype=torch.float32, device="cpu")
    return _local.scratch


def convolve(
    plan: Plan, source: Source, weight: torch.Tensor, sink: Sink, partner: Source = NO_SOURCE
) -> torch.Tensor | None:
    """Convolve the source into the sink. With a partner, return the gradient of the dense `weight`."""
    layout = plan.layout
    gradients = None
    if partner.data:
        gradients = weight.new_empty_strided(
            (layout.groups, *weight.shape), (weight.numel(), *weight.stride())
        )
        if plan.filters.taps < weight.shape[2] * weight.shape[3]:
            gradients.zero_()
    shares = layout.groups * layout.splits
    memory = address(weight), address(gradients), weight.numel(), address(_scratch(shares * layout.scratch))
    job = Job(plan.rows, plan.columns, plan.filters, layout, source, partner, sink, *memory)
    convolution_kernel(job, shares)
    if gradients is None:
        return None
    return gradients[0] if layout.groups == 1 else torch.sum(gradients, 0, out=torch.empty_like(weight))
