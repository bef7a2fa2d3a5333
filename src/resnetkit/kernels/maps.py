"""Reading and writing feature maps, with the work around a convolution done on the way.

Batch norm, ReLU, the residual add and their gradients are a few operations per number. Done
apart, each is a pass over memory. Here they happen in registers, as a tile is read or written.
Maps are channels-last, with channels in whole vectors. They are read and written in short runs
along a row, so that a run's cache lines are still there for its next vector of channels.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from resnetkit.kernels import winograd
from resnetkit.kernels.processor import LANES
from resnetkit.kernels.simd import (
    DOUBLES,
    INTEGER,
    Memory,
    Value,
    Variable,
    as_floats,
    cases,
    constant,
    emitted,
    loop,
    masked,
    multiply_add,
    select,
    when,
    widen,
)


class Source(NamedTuple):
    """The map `relu?(data * scale + shift + (other - centre) * slope)`, with zeros all around it.

    Going forward that is batch norm, shortcut and activation. Going back, with the gradient as
    `data` and batch norm's input as `other`, it is the gradient through batch norm.
    """

    data: int
    scale: int
    shift: int
    other: int
    centre: int
    slope: int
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


class Run(NamedTuple):
    """Pixels along a row, `step` apart, and a range of their channels."""

    image: int
    top: int
    left: int
    step: int
    pixels: int
    channel: int
    channels: int


class Strip(NamedTuple):
    """Scratch memory [rows, pixels, channels], by its strides."""

    data: int
    row: int
    pixel: int


def _rows(height: Value, run: Any, count: int) -> list[tuple[Value, Value]]:
    """For the rows from the run's down: the nearest line of the map, and whether it is that row."""
    rows = [run.top + row for row in range(count)]
    nearest = [select(y < height, select(y > 0, y, 0), height - 1) for y in rows]
    return [(run.image * height + near, near.equals(y)) for y, near in zip(rows, nearest, strict=True)]


def _source_channels(source: Any, channel: Value, with_other: bool) -> Callable[[Value], Value]:
    """Load one vector of channels' coefficients, and return a reader of those channels."""
    scale, shift = Memory(source.scale)[channel], Memory(source.shift)[channel]
    if with_other:
        centre, slope = Memory(source.centre)[channel], Memory(source.slope)[channel]
    floor = select(source.relu > 0, constant(0.0), float("-inf"))

    def read(at: Value) -> Value:
        value = multiply_add(Memory(source.data)[at], scale, shift)
        if with_other:
            value = multiply_add(Memory(source.other)[at] - centre, slope, value)
        return select(value < floor, floor, value)  # In this order a NaN stays one.

    return read


def _reader(size: int, transform: winograd.Transform) -> Any:
    def read_run(source: Any, run: Any, strip: Any) -> None:
        """Read `size` rows of the run, transform each column, and store it in the strip."""
        rows = [(line * source.row, inside) for line, inside in _rows(source.height, run, size)]
        for with_other in cases(source.other > 0):
            for k in loop(run.channels, LANES):
                read = _source_channels(source, run.channel + k, with_other)
                for pixel in loop(run.pixels):
                    x = run.left + pixel * run.step
                    at = x * source.pixel + run.channel + k
                    for present in cases((x >= 0) & (x < source.width)):
                        if present:
                            column = transform([masked(read(row + at), inside) for row, inside in rows])
                        else:
                            column = [constant(0.0)] * len(transform([0.0] * size))
                        for i, value in enumerate(column):
                            Memory(strip.data)[i * strip.row + pixel * strip.pixel + k] = value

    return emitted(read_run)


def _backward_through_relu(
    sink: Any, channel: Value, places: list[Value], values: winograd.Row
) -> list[Value]:
    gradients = [Variable(value) for value in values]
    with when(sink.extra > 0):
        for at, gradient in zip(places, gradients, strict=True):
            gradient.value += Memory(sink.extra)[at]
    with when(sink.gate > 0):
        scale, shift = Memory(sink.gate_scale)[channel], Memory(sink.gate_shift)[channel]
        for at, gradient in zip(places, gradients, strict=True):
            shut = multiply_add(Memory(sink.gate)[at], scale, shift) <= 0.0
            gradient.value = select(~shut, gradient.value, 0.0)
    return [gradient.value for gradient in gradients]


class _Sums:
    """One run's part of a sink's sums, for one vector of channels.

    A map's values are summed as differences from the first of them, and the runs in float64, so
    that the variance survives a mean far from zero.
    """

    def __init__(self, sink: Any, channel: Value, backward: bool) -> None:
        self.sink, self.channel, self.backward = sink, channel, backward
        self.total, self.products, self.first = (Variable(constant(0.0)) for _ in range(3))
        self.count = Variable(constant(0, INTEGER))

    def add(self, places: list[Value], values: winograd.Row, inside: list[Value]) -> None:
        if not self.backward:
            with when(self.count.value.equals(0)):
                self.first.value = values[0]
            self.count.value += sum(select(present, constant(1, INTEGER), 0) for present in inside)
            values = [value - self.first.value for value in values]
        factors = values = list(map(masked, values, inside))
        if self.backward:
            factors = [Memory(self.sink.raw)[at] - Memory(self.sink.centre)[self.channel] for at in places]
        products = [value * factor for value, factor in zip(values, factors, strict=True)]
        self.total.value += sum(values[1:], values[0])
        self.products.value += sum(products[1:], products[0])

    def store(self, share: Value) -> None:
        total, products = widen(self.total.value), widen(self.products.value)
        if not self.backward:
            first = widen(self.first.value)
            whole = total + first * widen(as_floats(self.count.value))
            total, products = whole, products + first * (total + whole)
        sums, at = Memory(self.sink.sums, DOUBLES), 2 * share * self.sink.channels + self.channel
        sums[at] += total
        sums[at + self.sink.channels] += products


def _writer(size: int, transform: winograd.Transform) -> Any:
    def write_run(sink: Any, run: Any, strip: Any, share: Value) -> None:
        """Transform each of the strip's columns of `size`, and hand the results to the sink."""
        lines, inside = zip(*_rows(sink.height, run, len(transform([0.0] * size))), strict=True)
        for backward in cases(sink.backward > 0):
            for k in loop(run.channels, LANES):
                channel = run.channel + k
                sums = _Sums(sink, channel, backward)
                for pixel in loop(run.pixels):
                    x, at = run.left + pixel * run.step, pixel * strip.pixel + k
                    with when(x < sink.width):
                        places = [(line * sink.width + x) * sink.channels + channel for line in lines]
                        values = transform([Memory(strip.data)[i * strip.row + at] for i in range(size)])
                        if backward:
                            values = _backward_through_relu(sink, channel, places, values)
                        with when(sink.sums > 0):
                            sums.add(places, values, list(inside))
                        with when(sink.data > 0):  # Rows past the edge land on the last, which comes after.
                            for place, value in reversed(list(zip(places, values, strict=True))):
                                Memory(sink.data)[place] = value
                with when(sink.sums > 0):
                    sums.store(share)

    return emitted(write_run)


read_pixels = _reader(1, winograd.unchanged)
read_window_columns = _reader(winograd.WINDOW, winograd.data_in)
read_partner_columns = _reader(winograd.TILE, winograd.gradient_in)
write_pixels = _writer(1, winograd.unchanged)
write_tile_columns = _writer(winograd.WINDOW, winograd.data_out)
