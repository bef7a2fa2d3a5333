"""The one convolution kernel: forward, the input's gradient and the weights' gradient.

A thread reads a block of windows from the source, multiplies them by packed weights and writes the
tiles to the sink, all within its cache. The input's gradient is the same computation with the
output's gradient as the source. The weights' gradient is the product of the very same windows with a
*partner*: the map that has the sink's shape. So both gradients share one transformed source.
"""

from typing import Any, NamedTuple

import torch

from resnetkit.kernels.depthwise import convolve_depthwise
from resnetkit.kernels.filters import Filters, Part, move_filters
from resnetkit.kernels.launch import Launch, address, helper, kernel, portion
from resnetkit.kernels.maps import Sink, Source
from resnetkit.kernels.matmul import Left, Panel, matmul
from resnetkit.kernels.memory import new_dense, new_floats, scratch_memory
from resnetkit.kernels.planning import Layout, Plan
from resnetkit.kernels.processor import LANES, PANEL
from resnetkit.kernels.rounding import round_columns, round_rows
from resnetkit.kernels.schemes import Axis
from resnetkit.kernels.simd import floats, integers
from resnetkit.kernels.streams import add_stream, clear_streams, cut_streams, next_piece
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
    weight: int  # 0 if the weights are packed already,
    packed: int  # and then where they are. A job with both only packs them.
    gradients: int  # [groups, *weight.shape], each with the weight's strides
    weight_size: int
    scratch: int


@helper
def _stream_maps(job: Job, block: Block, table: int) -> None:
    """Fetch the sources for the block after this one, and the sink's maps for this one.

    A map of the sink's shape is left out if the thread only touches some of its channels.
    """
    source, partner, sink = job.source, job.partner, job.sink
    maps = source.data, source.other, partner.data, partner.other, sink.extra, sink.raw, sink.gate, sink.data
    for i in range(len(maps) if block.channels >= sink.channels else 2):
        listed = maps[i] == 0
        for j in range(i):
            listed |= maps[i] == maps[j]
        if not listed:
            per_image = source.height * source.row if i < 2 else sink.height * sink.width * sink.channels
            per_tile = per_image / (job.rows.tiles * job.columns.tiles)
            lead = block.tiles * (i < 4) + job.columns.tiles * (job.rows.tile > 1 or job.rows.window > 1)
            add_stream(table, maps[i] + int(per_tile * (block.tile + lead)), int(per_tile * block.tiles))


@helper
def _aim_streams(job: Job, block: Block, alone: bool, table: int) -> None:
    """With many blocks, the maps pass by the weights. With one, the weights pass by the maps."""
    filters, layout = job.filters, job.layout
    clear_streams(table)
    following = block.channel + block.channels
    if not alone:
        if filters.band >= filters.outputs or block.channels >= filters.outputs:
            _stream_maps(job, block, table)
    elif job.weight and filters.output_stride > filters.input_stride:
        outputs = max(min(block.channels, filters.outputs - following), 0)
        add_stream(table, job.weight + following * filters.output_stride, outputs * filters.output_stride)
    parts = (
        (filters.inputs + layout.reach - 1) // layout.reach * ((job.partner.data > 0) + (job.sink.data > 0))
    )
    cut_streams(table, parts * layout.product_count * ((block.channels + PANEL - 1) // PANEL))


@helper
def _left_factor(
    layout: Layout, scratch: int, start: int, tiles: int, depth: int, for_weights: bool
) -> Panel:
    """The windows of one product. In int16 they are rounded along whichever side is summed over."""
    windows = Panel(scratch + start, layout.window_tile)
    if not layout.int16:
        return windows
    rounded = Panel(scratch + layout.left, layout.left_pair if for_weights else layout.left_tile)
    if for_weights:
        round_columns(windows, rounded, tiles, depth)
    else:
        round_rows(windows, rounded, tiles, depth)
    return rounded


@helper
def _multiply(job: Job, block: Block, part: Part, scratch: int, for_weights: bool, add: bool) -> None:
    """results (+)= windows @ weights, or else: the weights' gradient (+)= windows.T @ partner."""
    layout, table, int16 = job.layout, integers(job.layout.products), job.layout.int16
    end, column = 6 * layout.product_count, 5 if int16 and not for_weights else 1
    stride = job.filters.packed_panel if for_weights else layout.weights_panel
    packed = scratch + (layout.gradient if for_weights else layout.packed)
    if job.packed:
        packed = job.packed + block.channel // PANEL * stride
    for p in range(0, end, 6):
        depth = table[p + 3] + part.inputs - layout.reach
        steps = block.tiles if for_weights else depth
        steps = (steps + 1) // 2 if int16 else steps
        windows = Panel(0, 0)
        following = table[(p + 6) % end + column]
        if job.packed and p + 6 == end and block.tiles == layout.tiles:
            following += block.channels // PANEL * stride
        for panel in range((block.channels + PANEL - 1) // PANEL):
            band, within = divmod(panel * PANEL, job.filters.band)
            if within == 0:
                start = table[p] + part.input + band * job.filters.inputs
                windows = _left_factor(layout, scratch, start, block.tiles, depth, for_weights)
            at, columns = table[p + column] + panel * stride, block.channels - panel * PANEL
            weights = Panel(packed + at, PANEL)
            soon = packed + (at + stride if columns > PANEL else following)
            results = Panel(scratch + layout.results + table[p + 2] + panel * PANEL, layout.result_tile)
            prefetched = next_piece(scratch + layout.streams)
            if not for_weights:
                left, adding = Left(windows.data, windows.row, 1), add or table[p + 4] > 0
                rounded = int16 * (depth > 0)  # A product of no depth has no scales to read.
                matmul(left, weights, results, block.tiles, columns, steps, adding, soon, prefetched, rounded)
            elif depth > 0:
                if int16:
                    given, results = results, Panel(scratch + layout.right, PANEL)
                    round_columns(given, results, block.tiles, PANEL)
                left = Left(windows.data, 1, windows.row)
                matmul(left, results, weights, depth, columns, steps, add, soon, prefetched, int16)


@helper
def _pack(job: Job, part: Part, packed: int, scratch: int) -> None:
    """In int16, each product's weights are then rounded, and move up to close the gaps."""
    layout, table = job.layout, integers(job.layout.roundings)
    move_filters(job.filters, job.weight, part, packed, scratch + layout.stage, True)
    for panel in range((part.outputs + PANEL - 1) // PANEL):
        floats_at, words_at = packed + panel * job.filters.packed_panel, packed + panel * layout.weights_panel
        for n in range(0, 3 * layout.rounding_count, 3):
            given, made = Panel(floats_at + table[n], PANEL), Panel(words_at + table[n + 1], PANEL)
            round_columns(given, made, table[n + 2], PANEL)


@helper
def _part(job: Job, block: Block, first_input: int) -> Part:
    inputs = min(job.layout.reach, job.filters.inputs - first_input)
    return Part(first_input, inputs, block.channel, block.channels)


@helper
def _add_to_gradient(job: Job, block: Block, scratch: int, first: bool, out: int) -> None:
    """Add a block to the weights' gradient. The last block has an `out` to unpack it to."""
    layout, gradient = job.layout, scratch + job.layout.gradient
    for i in range(0, job.filters.inputs, layout.reach):
        for n in range(layout.cleared * first):
            floats(gradient)[n] = 0.0
        part = _part(job, block, i)
        _multiply(job, block, part, scratch, True, layout.cleared > 0 or not first)
        if out:
            move_filters(job.filters, out, part, gradient, scratch + layout.stage, False)


@helper
def _apply_weights(job: Job, block: Block, scratch: int, first: bool) -> None:
    """Multiply a block's windows by the weights, which the first block packs."""
    layout = job.layout
    for i in range(0, job.filters.inputs, layout.reach):
        part = _part(job, block, i)
        if first and job.weight:
            _pack(job, part, scratch + layout.packed, scratch)
        _multiply(job, block, part, scratch, False, i > 0)


@helper
def _tiles_as_windows(axis: Axis) -> Axis:
    return Axis(axis.tiles, axis.tile, axis.tile, 0, axis.tile)


@kernel(Job)
def convolution_kernel(jobs: Any, share: int) -> None:
    job = jobs[0]
    layout, filters = job.layout, job.filters
    scratch = job.scratch + share * layout.scratch
    if filters.band == 1:
        convolve_depthwise(job, scratch, share)
        return
    if job.weight and job.packed:
        _pack(job, Part(0, filters.inputs, 0, filters.outputs), job.packed, scratch)
        return
    group, split = divmod(share, layout.splits)
    first_tile, end_tile = portion(layout.tiles, layout.groups, group)
    first_unit, end_unit = portion((filters.outputs + layout.unit - 1) // layout.unit, layout.splits, split)
    end_channel = min(end_unit * layout.unit, (filters.outputs + LANES - 1) // LANES * LANES)

    strip = scratch + layout.strip, layout.strip_row
    windows = Matrices(scratch, layout.window_place, layout.window_tile, layout.window_run, *strip)
    results = Matrices(
        scratch + layout.results, layout.result_place, layout.result_tile, layout.result_run, *strip
    )

    windows_of = Block(-1, 0, 0, 0)
    for channel in range(first_unit * layout.unit, end_channel, layout.span):
        channels = min(layout.span, end_channel - channel)
        for tile in range(first_tile, end_tile, layout.block):
            block = Block(tile, min(layout.block, end_tile - tile), channel, channels)
            first, last = tile == first_tile, tile + block.tiles == end_tile
            _aim_streams(job, block, first and last, scratch + layout.streams)
            bands = (channels + filters.band - 1) // filters.band
            seen = Block(tile, block.tiles, channel // filters.band * filters.inputs, bands * filters.inputs)
            if (seen.tile, seen.channel) != (windows_of.tile, windows_of.channel):
                read_tiles(job.source, job.rows, job.columns, seen, windows, filters.winograd)
                windows_of = seen
            if job.partner.data:
                rows, columns = _tiles_as_windows(job.rows), _tiles_as_windows(job.columns)
                read_tiles(job.partner, rows, columns, block, results, filters.winograd)
                _add_to_gradient(job, block, scratch, first, (job.gradients + group * job.weight_size) * last)
            if job.sink.data:
                _apply_weights(job, block, scratch, first)
                write_tiles(job.sink, job.rows, job.columns, block, results, filters.winograd, share)


def _job(plan: Plan, source: Source, partner: Source, sink: Sink, *weights: int) -> Job:
    scratch = address(scratch_memory(plan.scratch))
    return Job(plan.rows, plan.columns, plan.filters, plan.layout, source, partner, sink, *weights, scratch)  # type: ignore[call-arg]


def pack_weights(plan: Plan, weight: torch.Tensor) -> torch.Tensor:
    """All the weights in panels, for plans that are `prepacked` and have this one's scheme."""
    panels = -(-plan.filters.outputs // PANEL)
    packed = new_floats(panels * plan.filters.packed_panel)
    convolution_kernel(
        _job(plan, NO_SOURCE, NO_SOURCE, Sink(0, 0, 0, 0), address(weight), address(packed), 0, 0)
    )
    used = packed[: panels * plan.layout.weights_panel]
    return packed if len(used) == len(packed) else new_floats(len(used)).copy_(used)


def prepare_convolution(
    plan: Plan,
    source: Source,
    weight: torch.Tensor,
    sink: Sink,
    partner: Source = NO_SOURCE,
    gradients: int = 0,
) -> Launch:
    """For a `prepacked` plan, `weight` is what `pack_weights` gave."""
    weights = (0, address(weight)) if plan.prepacked else (address(weight), 0)
    job = _job(plan, source, partner, sink, *weights, gradients, weight.numel())
    return convolution_kernel.prepare(job, plan.layout.groups * plan.layout.splits)


def convolve(
    plan: Plan, source: Source, weight: torch.Tensor, sink: Sink, partner: Source = NO_SOURCE
) -> torch.Tensor | None:
    """Convolve the source into the sink. With a partner, return the gradient of the dense `weight`."""
    groups, gradients = plan.layout.groups, None
    if partner.data:
        if groups == 1:
            gradients = new_dense(weight.shape, weight.stride())
        else:
            gradients = new_dense((groups, *weight.shape), (weight.numel(), *weight.stride()))
        if plan.filters.taps < weight.shape[2] * weight.shape[3]:
            gradients.zero_()
    prepare_convolution(plan, source, weight, sink, partner, address(gradients)).run()
    if gradients is None or groups == 1:
        return gradients
    return torch.sum(gradients, 0, out=new_dense(weight.shape, weight.stride()))
