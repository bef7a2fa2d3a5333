"""The one convolution kernel: forward, the input's gradient and the weights' gradient.

A thread reads a block of windows from the source, multiplies them by packed weights and writes the
tiles to the sink, all within its cache. The input's gradient is the same computation with the
output's gradient as the source. The weights' gradient is the product of the very same windows with a
*partner*: the map that has the sink's shape. So both gradients share one transformed source.
"""

from typing import Any, NamedTuple

import torch

from resnetkit.kernels.filters import Filters, move_filters
from resnetkit.kernels.launch import address, helper, kernel, part
from resnetkit.kernels.maps import Sink, Source
from resnetkit.kernels.matmul import Left, Panel, Span, matmul
from resnetkit.kernels.memory import scratch_memory
from resnetkit.kernels.planning import Layout, Plan
from resnetkit.kernels.processor import LANES, PANEL
from resnetkit.kernels.schemes import Axis
from resnetkit.kernels.simd import floats, integers
from resnetkit.kernels.tiles import Block, Matrices, read_tiles, write_tiles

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


@helper
def _list_streams(job: Job, table: int) -> int:
    """List the maps that the tiles run through, for prefetching: address, floats per image, lead in tiles.

    Sources are fetched for the block after this one. A map of the sink's shape is left out if the
    thread only touches some of its channels.
    """
    source, partner, sink, layout = job.source, job.partner, job.sink, job.layout
    whole = layout.span >= sink.channels
    maps = source.data, source.other, partner.data, partner.other, sink.extra, sink.raw, sink.gate, sink.data
    streams, count = integers(table), 0
    for i in range(len(maps) if whole else 2):
        listed = maps[i] == 0
        for j in range(i):
            listed |= maps[i] == maps[j]
        if not listed:
            streams[3 * count] = maps[i]
            streams[3 * count + 1] = (
                source.height * source.row if i < 2 else sink.height * sink.width * sink.channels
            )
            streams[3 * count + 2] = (layout.block if i < 4 else 0) + job.columns.tiles
            count += 1
    return count


@helper
def _ahead(job: Job, block: Block, table: int, streams: int, call: int, calls: int) -> Span:
    """What to fetch during one of a block's matrix products. The streams take turns."""
    turn, stream = divmod(call, streams)
    listed, turns = integers(table + 6 * stream), (calls - stream + streams - 1) // streams
    per_tile = listed[1] / (job.rows.tiles * job.columns.tiles)
    piece = per_tile * block.tiles / turns
    return Span(listed[0] + int(per_tile * (block.tile + listed[2]) + piece * turn), int(piece))


@helper
def _multiply(job: Job, block: Block, scratch: int, streams: int, for_weights: bool) -> None:
    """results = windows @ weights, or else: the weights' gradient += windows.T @ partner."""
    layout, table = job.layout, integers(job.layout.products)
    panels = (block.channels + PANEL - 1) // PANEL
    calls, both = layout.product_count * panels, job.partner.data > 0 and job.sink.data > 0
    call = calls if both and not for_weights else 0
    for p in range(0, 5 * layout.product_count, 5):
        windows, depth = scratch + table[p], table[p + 3]
        for panel in range(panels):
            packed = scratch + layout.packed + table[p + 1] + panel * job.filters.packed_panel
            results = Panel(scratch + layout.results + table[p + 2] + panel * PANEL, layout.result_tile)
            columns = block.channels - panel * PANEL
            ahead = (
                _ahead(job, block, scratch + layout.streams, streams, call, calls * (1 + both))
                if streams
                else Span(0, 0)
            )
            call += 1
            if not for_weights:
                left, weights = Left(windows, layout.window_tile, 1), Panel(packed, PANEL)
                matmul(left, weights, results, block.tiles, columns, depth, table[p + 4] > 0, ahead)
            elif depth:
                left, gradient = (
                    Left(windows, 1, layout.window_tile),
                    Panel(packed + layout.packed_size, PANEL),
                )
                matmul(left, results, gradient, depth, columns, block.tiles, depth > 0, ahead)


@helper
def _tiles_as_windows(axis: Axis) -> Axis:
    return Axis(axis.tiles, axis.tile, axis.tile, 0, axis.tile)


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

    strip = scratch + layout.strip, layout.strip_row
    windows = Matrices(scratch, layout.window_place, layout.window_tile, layout.window_run, *strip)
    results = Matrices(
        scratch + layout.results, layout.result_place, layout.result_tile, layout.result_run, *strip
    )
    streams = _list_streams(job, scratch + layout.streams) if end_tile - first_tile > layout.block else 0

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
                all_inputs, windows_of = Block(tile, block.tiles, 0, filters.inputs), tile
                read_tiles(job.source, job.rows, job.columns, all_inputs, windows, filters.winograd)
            if job.partner.data:
                rows, columns = _tiles_as_windows(job.rows), _tiles_as_windows(job.columns)
                read_tiles(job.partner, rows, columns, block, results, filters.winograd)
                _multiply(job, block, scratch, streams, True)
            if job.sink.data:
                _multiply(job, block, scratch, streams, False)
                write_tiles(job.sink, job.rows, job.columns, block, results, filters.winograd, share)
        if job.partner.data:
            move_filters(filters, job.gradients + group * job.weight_size, gradient, channel, channels, False)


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
    memory = (
        address(weight),
        address(gradients),
        weight.numel(),
        address(scratch_memory(shares * layout.scratch)),
    )
    job = Job(plan.rows, plan.columns, plan.filters, layout, source, partner, sink, *memory)
    convolution_kernel(job, shares)
    if gradients is None:
        return None
    return gradients[0] if layout.groups == 1 else torch.sum(gradients, 0, out=torch.empty_like(weight))
