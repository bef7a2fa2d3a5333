"""A convolution in which each channel meets only itself, so that there is no matrix to multiply.

It has the same links, sources and sinks as any other. But a window would be copied for a single product,
so a thread keeps whole rows of the source in a ring, and takes the products from there.
"""

from typing import Any, NamedTuple

from resnetkit.kernels.launch import helper, portion, subroutine
from resnetkit.kernels.maps import Scanline, Source, Strip
from resnetkit.kernels.passes import read_run, run_length, write_run
from resnetkit.kernels.processor import ABREAST, LANES
from resnetkit.kernels.simd import (
    Memory,
    Value,
    Variable,
    constant,
    emitted,
    floats,
    integers,
    loop,
    multiply_add,
)


class Products(NamedTuple):
    """The links of one place, for `ABREAST` tiles along a row."""

    links: int  # int64 [link_count, 2]: offsets of the pixel in the ring, and of the tap
    link_count: int
    ring: int
    step: int  # floats from one tile's window to the next
    results: int  # [tiles, channels]
    result_tile: int
    channels: int
    taps: int  # the weights [taps, channels], or their gradient


def _linked(products: Any, channel: Value) -> Any:
    """For each link, every tile's pixel and the tap."""
    for link in loop(products.link_count):
        offsets = Memory(products.links + 4 * link)
        window = Memory(products.ring + offsets.integer(0) + channel)
        pixels = [window[tile * products.step] for tile in range(ABREAST)]
        yield pixels, Memory(products.taps + offsets.integer(2) + channel)


@emitted
def _apply_weights(products: Any) -> None:
    for channel in loop(products.channels, LANES):
        sums = [Variable(constant(0.0)) for _ in range(ABREAST)]
        for pixels, tap in _linked(products, channel):
            weight = tap[0]
            for total, pixel in zip(sums, pixels, strict=True):
                total.value = multiply_add(pixel, weight, total.value)
        results = Memory(products.results + channel)
        for tile, total in enumerate(sums):
            results[tile * products.result_tile] = total.value


@emitted
def _add_to_gradient(products: Any) -> None:
    """The results hold the partner."""
    for channel in loop(products.channels, LANES):
        results = Memory(products.results + channel)
        partner = [results[tile * products.result_tile] for tile in range(ABREAST)]
        for pixels, tap in _linked(products, channel):
            terms = [pixel * other for pixel, other in zip(pixels, partner, strict=True)]
            tap[0] += sum(terms[1:], terms[0])


@helper
def _move_weights(job: Any, weight: int, packed: int, pack: bool) -> None:
    filters, offsets = job.filters, integers(job.filters.tap_offsets)
    for tap in range(filters.taps):
        given, made = floats(weight + offsets[tap]), floats(packed + tap * filters.packed_tap)
        for channel in range(filters.outputs):
            if pack:
                made[channel] = given[channel * filters.output_stride]
            else:
                given[channel * filters.output_stride] = made[channel]


@helper
def _read_row(source: Source, run: Scanline, ring: Strip) -> None:
    longest = run_length(run.channels)
    for x in range(0, run.pixels, longest):
        part = Scanline(run.image, run.top, run.left + x, 1, min(longest, run.pixels - x), 0, run.channels)
        read_run(source, part, Strip(ring.data + x * ring.pixel, 0, ring.pixel))


@helper
def _convolve_row(job: Any, image: int, row: int, scratch: int, share: int) -> None:
    """A row of tiles, whose windows are in the ring."""
    layout, rows, columns, sink = job.layout, job.rows, job.columns, job.sink
    table, places = integers(layout.products), rows.tile * columns.tile
    results = Strip(scratch + layout.results, 0, layout.result_tile)
    for place in range(places):
        y, x = row * rows.tile + place // columns.tile, place % columns.tile
        entry = 2 * (row * rows.step % rows.window * places + place)
        links, count = layout.products + 2 * table[entry], table[entry + 1]
        tiles = (sink.width - x + columns.tile - 1) // columns.tile * (y < sink.height)
        for tile in range(0, tiles, ABREAST):
            step, left = columns.step * layout.window_tile, x + tile * columns.tile
            operands = links, count, scratch + tile * step, step, results.data, results.pixel, layout.span
            if job.partner.data:
                read_run(
                    job.partner, Scanline(image, y, left, columns.tile, ABREAST, 0, layout.span), results
                )
                _add_to_gradient(Products(*operands, scratch + layout.gradient))
            if sink.data:
                _apply_weights(Products(*operands, scratch + layout.packed))
                run = Scanline(image, y, left, columns.tile, min(ABREAST, tiles - tile), 0, layout.span)
                write_run(sink, run, results, share)


@subroutine
def convolve_depthwise(job: Any, scratch: int, share: int) -> None:
    """A share of a convolution's `Job`. Its layout's tiles are whole rows of tiles."""
    layout, rows, columns = job.layout, job.rows, job.columns
    for i in range(layout.packed, layout.scratch):
        floats(scratch)[i] = 0.0
    _move_weights(job, job.weight, scratch + layout.packed, True)
    first, end = portion(layout.tiles, layout.groups, share)
    for line in range(first, end):
        image, row = divmod(line, rows.tiles)
        kept = 0 if line == first or row == 0 else max(rows.window - rows.step, 0)
        for y in range(row * rows.step + kept, row * rows.step + rows.window):
            run = Scanline(image, rows.origin + y, columns.origin, 1, layout.window_run, 0, layout.span)
            ring = Strip(scratch + y % rows.window * layout.window_place, 0, layout.window_tile)
            _read_row(job.source, run, ring)
        _convolve_row(job, image, row, scratch, share)
    if job.partner.data:
        _move_weights(job, job.gradients + share * job.weight_size, scratch + layout.gradient, False)
