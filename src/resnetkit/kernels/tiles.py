"""Moves a block of tiles between feature maps and the matrices that are multiplied.

Winograd's transforms go down the columns first, into a strip in the first-level cache, and then
along its rows. Neighbouring windows overlap, so they share the first half of the work.
"""

from functools import partial
from typing import Any, NamedTuple

from resnetkit.kernels import maps, winograd
from resnetkit.kernels.launch import helper, subroutine
from resnetkit.kernels.maps import Scanline, Sink, Source, Strip
from resnetkit.kernels.passes import read_run, write_run
from resnetkit.kernels.processor import LANES
from resnetkit.kernels.schemes import Axis
from resnetkit.kernels.simd import INTEGER, Value, constant, emitted, emitted_for_each, loop, walk
from resnetkit.kernels.winograd import SIDES, WINDOW


class Block(NamedTuple):
    """Consecutive tiles, and consecutive channels."""

    tile: int
    tiles: int
    channel: int
    channels: int


class Matrices(NamedTuple):
    """Scratch memory [places, tiles, channels], by its strides, and the strip on the way to it."""

    data: int
    place: int
    tile: int
    run: int  # the most tiles that are moved together
    strip: int
    strip_row: int


def _along_rows(size: int, transform: winograd.Transform) -> Any:
    def transform_rows(
        given: Any, given_tile: Value, made: Any, made_tile: Value, tiles: Value, channels: Value
    ) -> None:
        """Each `Strip` here is one tile [WINDOW, size, channels]; the others follow at a stride."""
        for tile in loop(tiles):
            for k in loop(channels, LANES):
                paths = (
                    (given.data + tile * given_tile + k, given.row),
                    (made.data + tile * made_tile + k, made.row),
                )
                for source, target in walk(constant(WINDOW, INTEGER), *paths):
                    for j, value in enumerate(transform([source[j * given.pixel] for j in range(size)])):
                        target[j * made.pixel] = value

    return transform_rows


_window_rows = emitted(_along_rows(WINDOW, winograd.data_in))
_partner_rows = emitted_for_each(SIDES, lambda side: _along_rows(side, winograd.gradient_in))
_tile_rows = emitted_for_each(SIDES, lambda side: _along_rows(WINDOW, partial(winograd.data_out, side=side)))


@helper
def _next_run(rows: Axis, columns: Axis, block: Block, done: int, longest: int) -> tuple[int, int, int, int]:
    """The image, row and column of the block's next tile, and how many to take along that row."""
    line, column = divmod(block.tile + done, columns.tiles)
    image, row = divmod(line, rows.tiles)
    return image, row, column, min(longest, columns.tiles - column, block.tiles - done)


@subroutine
def read_tiles(
    source: Source, rows: Axis, columns: Axis, block: Block, out: Matrices, transformed: int
) -> None:
    """Read the axes' windows: those that are convolved, or a partner's, which are as large as a tile."""
    strip = Strip(out.strip, out.strip_row, (block.channels + LANES - 1) // LANES * LANES)
    side, done = columns.tile, 0
    while done < block.tiles:
        image, row, column, tiles = _next_run(rows, columns, block, done, out.run)
        top, left = rows.origin + row * rows.step, columns.origin + column * columns.step
        at = out.data + done * out.tile
        if transformed:
            run = Scanline(
                image, top, left, 1, side * (tiles - 1) + columns.window, block.channel, block.channels
            )
            places = Strip(at, WINDOW * out.place, out.place)
            if columns.window == WINDOW:
                maps.read_window_columns(source, run, strip)
                _window_rows(strip, side * strip.pixel, places, out.tile, tiles, block.channels)
            else:
                maps.read_partner_columns(side, source, run, strip)
                _partner_rows(side, strip, side * strip.pixel, places, out.tile, tiles, block.channels)
        else:
            for y in range(top, top + rows.window):
                for x in range(left, left + columns.window):
                    run = Scanline(image, y, x, columns.step, tiles, block.channel, block.channels)
                    read_run(source, run, Strip(at, 0, out.tile))
                    at += out.place
        done += tiles


@subroutine
def write_tiles(
    sink: Sink, rows: Axis, columns: Axis, block: Block, results: Matrices, transformed: int, share: int
) -> None:
    strip = Strip(results.strip, results.strip_row, block.channels)
    side, done = columns.tile, 0
    while done < block.tiles:
        image, row, column, tiles = _next_run(rows, columns, block, done, results.run)
        top, left, at = row * rows.tile, column * columns.tile, results.data + done * results.tile
        if transformed:
            places = Strip(at, WINDOW * results.place, results.place)
            _tile_rows(side, places, results.tile, strip, side * strip.pixel, tiles, block.channels)
            shrink = 2 if sink.choices else 1
            pixels = min(side * tiles // shrink, sink.width - left // shrink)
            run = Scanline(image, top // shrink, left // shrink, 1, pixels, block.channel, block.channels)
            if sink.choices:
                maps.write_pooled_columns(sink, run, strip, share)
            else:
                maps.write_tile_columns(side, sink, run, strip, share)
        else:
            for y in range(top, min(top + rows.tile, sink.height)):
                for x in range(left, left + columns.tile):
                    inside = tiles - (x + (tiles - 1) * columns.tile >= sink.width)
                    run = Scanline(image, y, x, columns.tile, inside, block.channel, block.channels)
                    write_run(sink, run, Strip(at, 0, results.tile), share)
                    at += results.place
        done += tiles
