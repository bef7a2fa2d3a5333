"""Reading and writing feature maps, with the work around a convolution done on the way.

Batch norm, ReLU, the residual add and their gradients are a few operations per number. Done
apart, each is a pass over memory. Here they happen in registers, as a tile is read or written.
Maps are channels-last, with channels in whole vectors.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from resnetkit.kernels import winograd
from resnetkit.kernels.processor import LANES
from resnetkit.kernels.simd import (
    DOUBLES,
    Memory,
    Value,
    Variable,
    cases,
    constant,
    emitted,
    loop,
    multiply_add,
    select,
    when,
    widen,
)


class Source(NamedTuple):
    """The map `relu?(data * scale + shift + other * other_scale)`, with zeros all around it.

    Going forward that is batch norm, shortcut and activation. Going back, with the gradient as
    `data` and batch norm's input as `other`, it is the gradient through batch norm.
    """

    data: int
    scale: int
    shift: int
    other: int
    other_scale: int
    relu: int
    height: int
    width: int
    row: int  # floats from one row to the next
    pixel: int  # and from one pixel to the next


class Sink(NamedTuple):
    """Where a result goes. Any address may be 0, to leave that step out.

    A map is stored in `data`, and `sums` gets each channel's sum and sum of squares.

    A gradient, marked by `backward`, first has `extra` added, and is zeroed where
    `gate * gate_scale + gate_shift` is not positive: where the ReLU was shut. Then `sums` gets its
    sum and the sum of its products with `raw - centre`, which batch norm's gradient needs.
    """

    data: int
    height: int
    width: int
    channels: int
    sums: int = 0  # float64 [shares, 2, channels]
    backward: int = 0
    extra: int = 0
    gate: int = 0
    gate_scale: int = 0
    gate_shift: int = 0
    raw: int = 0
    centre: int = 0


class Tile(NamedTuple):
    """A square of pixels by its top left corner, and a range of its channels."""

    image: int
    top: int
    left: int
    channel: int
    channels: int


def _inside(feature_map: Any, tile: Any, row: int, column: int) -> Value:
    y, x = tile.top + row, tile.left + column
    return (y >= 0) & (y < feature_map.height) & (x >= 0) & (x < feature_map.width)


def _source_channels(source: Any, channel: Value, with_other: bool) -> Callable[[Value], Value]:
    """Load one vector of channels' coefficients, and return a reader of those channels."""
    scale, shift = Memory(source.scale)[channel], Memory(source.shift)[channel]
    other_scale = Memory(source.other_scale)[channel] if with_other else None
    floor = select(source.relu > 0, constant(0.0), float("-inf"))

    def read(pixel: Value) -> Value:
        value = multiply_add(Memory(source.data + channel)[pixel], scale, shift)
        if other_scale is not None:
            value = multiply_add(Memory(source.other + channel)[pixel], other_scale, value)
        return select(value < floor, floor, value)  # In this order a NaN stays one.

    return read


def _reader(size: int, transform: winograd.Transform) -> Any:
    def read_tile(source: Any, tile: Any, out: Value, place: Value) -> None:
        """out[i * place + channel] = the i-th number of the transformed tile."""
        corner = (tile.image * source.height + tile.top) * source.row + tile.left * source.pixel

        def read_row(read: Callable[[Value], Value], row: int) -> list[Value]:
            values = []
            for column in range(size):
                value = Variable(constant(0.0))
                with when(_inside(source, tile, row, column)):
                    value.value = read(corner + row * source.row + column * source.pixel)
                values.append(value.value)
            return values

        for with_other in cases(source.other > 0):
            for k in loop(tile.channels, LANES):
                read = _source_channels(source, tile.channel + k, with_other)
                columns = winograd.both_ways(transform, (read_row(read, row) for row in range(size)))
                for j, column in enumerate(columns):
                    for i, value in enumerate(column):
                        Memory(out + k)[(i * len(column) + j) * place] = value

    return emitted(read_tile)


def _store_map(sink: Any, channel: Value, pixels: Iterator[tuple[Value, Value]]) -> tuple[Value, Value]:
    """Sums are in float64, so that the variance survives a mean far from zero."""
    total, squares = Variable(constant(0.0, DOUBLES)), Variable(constant(0.0, DOUBLES))
    for pixel, value in pixels:
        with when(sink.data > 0):
            Memory(sink.data + channel)[pixel] = value
        with when(sink.sums > 0):
            wide = widen(value)
            total.value, squares.value = total.value + wide, squares.value + wide * wide
    return total.value, squares.value


def _store_gradient(sink: Any, channel: Value, pixels: Iterator[tuple[Value, Value]]) -> tuple[Value, Value]:
    total, products = Variable(constant(0.0)), Variable(constant(0.0))
    for pixel, value in pixels:
        gradient = Variable(value)
        with when(sink.extra > 0):
            gradient.value += Memory(sink.extra + channel)[pixel]
        with when(sink.gate > 0):
            scale, shift = Memory(sink.gate_scale)[channel], Memory(sink.gate_shift)[channel]
            gate = multiply_add(Memory(sink.gate + channel)[pixel], scale, shift)
            gradient.value = select(~(gate <= 0.0), gradient.value, 0.0)
        with when(sink.data > 0):
            Memory(sink.data + channel)[pixel] = gradient.value
        total.value += gradient.value
        with when(sink.raw > 0):
            centred = Memory(sink.raw + channel)[pixel] - Memory(sink.centre)[channel]
            products.value += gradient.value * centred
    return widen(total.value), widen(products.value)


def _writer(size: int, transform: winograd.Transform) -> Any:
    def write_tile(sink: Any, tile: Any, data: Value, place: Value, share: Value) -> None:
        """Transform data[i * place + channel] into a tile, and hand that to the sink."""
        corner = ((tile.image * sink.height + tile.top) * sink.width + tile.left) * sink.channels

        def pixels(k: Value) -> Iterator[tuple[Value, Value]]:
            """Each is yielded inside a branch that skips what hangs over the map's edge."""
            columns = ([Memory(data + k)[(i * size + j) * place] for i in range(size)] for j in range(size))
            for row, values in enumerate(winograd.both_ways(transform, columns)):
                for column, value in enumerate(values):
                    with when((tile.top + row < sink.height) & (tile.left + column < sink.width)):
                        yield corner + (row * sink.width + column) * sink.channels, value

        for backward in cases(sink.backward > 0):
            for k in loop(tile.channels, LANES):
                totals = (_store_gradient if backward else _store_map)(sink, tile.channel + k, pixels(k))
                with when(sink.sums > 0):
                    for which, total in enumerate(totals):
                        at = (2 * share + which) * sink.channels + tile.channel + k
                        Memory(sink.sums, DOUBLES)[at] += total

    return emitted(write_tile)


read_pixel = _reader(1, winograd.unchanged)
read_window = _reader(winograd.WINDOW, winograd.data_in)
read_partner = _reader(winograd.TILE, winograd.gradient_in)
write_pixel = _writer(1, winograd.unchanged)
write_tile = _writer(winograd.WINDOW, winograd.data_out)
