"""Reading and writing feature maps, with the work around a convolution done on the way.

Batch norm, ReLU, the residual add and their gradients are a few operations per number. Done
apart, each is a pass over memory. Here they happen in registers, as a tile is read or written.
Maps are channels-last, with channels in whole vectors. They are read and written in short runs
along a row, so that a run's cache lines are still there for its next vector of channels.
"""

from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

from resnetkit.kernels import winograd
from resnetkit.kernels.activations import CURVES, Curve, at_least
from resnetkit.kernels.processor import LANES
from resnetkit.kernels.simd import (
    BYTES,
    DOUBLES,
    INTEGER,
    Memory,
    Value,
    Variable,
    as_floats,
    cases,
    constant,
    emitted,
    emitted_for_each,
    loop,
    masked,
    multiply_add,
    select,
    when,
    widen,
)


class Source(NamedTuple):
    """The map `activation(data * scale + shift + (other - centre) * slope)`, with zeros all around it.

    Going forward that is batch norm, shortcut and activation. Going back, with the gradient as
    `data` and batch norm's input as `other`, it is the gradient through batch norm.

    With `choices`, it is the gradient of a pooled sink's result: a map of twice the height and width,
    with each value at the place that won its 2x2 window, and zeros at the other three.
    """

    data: int
    scale: int
    shift: int
    other: int
    centre: int
    slope: int
    curve: int
    leak: float
    height: int
    width: int
    row: int  # floats from one row to the next
    pixel: int  # and from one pixel to the next
    choices: int = 0


class Kind(IntEnum):
    """What a sink does with a result before it stores it."""

    # Nothing. `sums` gets each channel's sum and sum of squares.
    RAW = 0
    # `relu?(result * scale + shift + extra)`: for when batch norm's coefficients are known beforehand.
    FINISHED = 1
    # Adds `extra`, and multiplies by the activation's slope at `gate * scale + shift`.
    # `sums` gets its sum and the sum of its products with `raw - centre`, which batch norm's gradient needs.
    GRADIENT = 2


class Sink(NamedTuple):
    """Where a result goes. The address of a map or of the sums may be 0, to leave that step out."""

    data: int
    height: int
    width: int
    channels: int
    sums: int = 0  # float64 [shares, 2, channels]
    kind: int = Kind.RAW
    extra: int = 0
    scale: int = 0
    shift: int = 0
    curve: int = Curve.NONE
    leak: float = 0.0
    gate: int = 0
    raw: int = 0
    centre: int = 0
    choices: int = 0  # uint8; if given, `data` and `sums` get only the largest result of each 2x2 window


class Scanline(NamedTuple):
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


def _rows(
    height: Value, row: Value, run: Any, count: int, halved: bool = False
) -> tuple[Value, list[Value], list[Value]]:
    """For the rows from the run's down, with the map's nearest row in place of one outside it.

    Gives the offset of the first, each one's offset from that, and whether each is inside.
    """
    wanted = [(run.top + n) >> int(halved) for n in range(count)]
    nearest = [select(y < height, select(y > 0, y, 0), height - 1) for y in wanted]
    inside = [near.equals(y) for y, near in zip(wanted, nearest, strict=True)]
    return (run.image * height + nearest[0]) * row, [(near - nearest[0]) * row for near in nearest], inside


def _floor(curve: Value) -> Value:
    return select(curve.equals(int(Curve.RELU)), constant(0.0), float("-inf"))


def _column(address: Value, rows: Sequence[Value]) -> list[Value]:
    memory = Memory(address)
    return [memory[row] for row in rows]


def _source_channels(
    source: Any, channel: Value, with_other: bool
) -> Callable[[Value, list[Value]], list[Value]]:
    """Load one vector of channels' coefficients, and return a reader of a column of those channels."""
    scale, shift, floor = Memory(source.scale)[channel], Memory(source.shift)[channel], _floor(source.curve)
    if with_other:
        centre, slope = Memory(source.centre)[channel], Memory(source.slope)[channel]

    def read(at: Value, rows: list[Value]) -> list[Value]:
        values = [multiply_add(value, scale, shift) for value in _column(source.data + at, rows)]
        if with_other:
            others = _column(source.other + at, rows)
            values = [multiply_add(o - centre, slope, v) for o, v in zip(others, values, strict=True)]
        return [at_least(floor, value) for value in values]

    return read


def _source_forms(source: Any) -> Iterator[tuple[bool, bool]]:
    """Emit the body for each form of source: whether it has `other`, and `choices` as well."""
    for with_other in cases(source.other > 0):
        for pooled in cases(source.choices > 0) if with_other else [False]:
            yield with_other, pooled


def _unpooled(
    source: Any, at: Value, rows: list[Value], top: Value, x: Value, values: list[Value]
) -> list[Value]:
    choices = Memory(source.choices, BYTES).at(at)
    places = [as_floats(2 * ((top + n) & 1) + (x & 1)) for n in range(2)]
    return [select(choices[rows[n]].equals(places[n % 2]), value, 0.0) for n, value in enumerate(values)]


def _reader(size: int, transform: winograd.Transform) -> Any:
    def read_run(source: Any, run: Any, strip: Any) -> None:
        """Read `size` rows of the run, transform each column, and store it in the strip."""
        for with_other, pooled in _source_forms(source):
            first, rows, inside = _rows(source.height, source.row, run, size, pooled)
            for k in loop(run.channels, LANES):
                read = _source_channels(source, run.channel + k, with_other)
                for pixel in loop(run.pixels):
                    x, target = run.left + pixel * run.step, Memory(strip.data + pixel * strip.pixel + k)
                    stored = x >> int(pooled)
                    for present in cases((stored >= 0) & (stored < source.width)):
                        if present:
                            at = first + stored * source.pixel + run.channel + k
                            values = read(at, rows)
                            if pooled:
                                values = _unpooled(source, at, rows, run.top, x, values)
                            column = transform(list(map(masked, values, inside)))
                        else:
                            column = [constant(0.0)] * len(transform([0.0] * size))
                        for i, value in enumerate(column):
                            target[i * strip.row] = value

    return read_run


def _finished(
    sink: Any, channel: Value, at: Value, rows: list[Value], values: winograd.Row, kind: Kind
) -> list[Value]:
    """Everything that a sink does to a column before it sums and stores it."""
    scale, shift = Memory(sink.scale), Memory(sink.shift)
    if kind is Kind.FINISHED:
        values = [multiply_add(value, scale[channel], shift[channel]) for value in values]
    results = [Variable(value) for value in values]
    still_to_do = sink.curve <= int(Curve.RELU)
    with when((sink.extra > 0) & still_to_do):
        for extra, result in zip(_column(sink.extra + at, rows), results, strict=True):
            result.value += extra
    if kind is Kind.FINISHED:
        return [at_least(_floor(sink.curve), result.value) for result in results]
    with when((sink.gate > 0) & still_to_do):
        for gate, result in zip(_column(sink.gate + at, rows), results, strict=True):
            shut = multiply_add(gate, scale[channel], shift[channel]) <= 0.0
            result.value = select(~shut, result.value, 0.0)
    return [result.value for result in results]


class _Sums:
    """One run's part of a sink's sums, for one vector of channels.

    A map's values are summed as differences from the first of them, and the runs in float64, so
    that the variance survives a mean far from zero.
    """

    def __init__(self, sink: Any, channel: Value, backward: bool) -> None:
        self.sink, self.channel, self.backward = sink, channel, backward
        self.total, self.products, self.first = (Variable(constant(0.0)) for _ in range(3))
        self.count = Variable(constant(0, INTEGER))

    def add(self, at: Value, rows: list[Value], values: winograd.Row, inside: list[Value]) -> None:
        if not self.backward:
            with when(self.count.value.equals(0)):
                self.first.value = values[0]
            self.count.value += sum(select(present, constant(1, INTEGER), 0) for present in inside)
            values = [value - self.first.value for value in values]
        factors = values = list(map(masked, values, inside))
        if self.backward:
            centre = Memory(self.sink.centre)[self.channel]
            factors = [raw - centre for raw in _column(self.sink.raw + at, rows)]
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


def _store(memory: Memory, rows: list[Value], values: winograd.Row) -> None:
    """Rows past the edge land on the last, which is stored after them."""
    for row, value in reversed(list(zip(rows, values, strict=True))):
        memory[row] = value


def _writer(size: int, transform: winograd.Transform) -> Any:
    def write_run(sink: Any, run: Any, strip: Any, share: Value) -> None:
        """Transform each of the strip's columns of `size`, and hand the results to the sink.

        The run ends within the map.
        """
        first, rows, inside = _rows(
            sink.height, sink.width * sink.channels, run, len(transform([0.0] * size))
        )
        for kind in Kind:
            with when(sink.kind.equals(int(kind))):
                for k in loop(run.channels, LANES):
                    channel = run.channel + k
                    sums = _Sums(sink, channel, kind is Kind.GRADIENT)
                    for pixel in loop(run.pixels):
                        at = first + (run.left + pixel * run.step) * sink.channels + channel
                        column = _column(
                            strip.data + pixel * strip.pixel + k, [i * strip.row for i in range(size)]
                        )
                        values = transform(column)
                        if kind is not Kind.RAW:
                            values = _finished(sink, channel, at, rows, values, kind)
                        if kind is not Kind.FINISHED:
                            with when(sink.sums > 0):
                                sums.add(at, rows, values, inside)
                        with when(sink.data > 0):
                            _store(Memory(sink.data + at), rows, values)
                    if kind is not Kind.FINISHED:
                        with when(sink.sums > 0):
                            sums.store(share)

    return write_run


def _each_curve(ends: Any, run: Any) -> Iterator[tuple[Value, Value, Callable[..., tuple[Value, Value]]]]:
    """Loop over a run's channels and pixels, with the activation of a source or a sink that is past ReLU."""
    for curve, function in CURVES.items():
        with when(ends.curve.equals(int(curve))):
            for pixel in loop(run.pixels):
                for k in loop(run.channels, LANES):
                    yield pixel, k, function


@emitted
def activate_pixels(source: Any, run: Any, strip: Any) -> None:
    """What `read_pixels` leaves to do."""
    for pixel, k, activation in _each_curve(source, run):
        values = Memory(strip.data + pixel * strip.pixel)
        values[k] = activation(values[k], as_floats(source.leak))[0]


@emitted
def gate_pixels(sink: Any, run: Any, given: Any, made: Any) -> None:
    """A gradient's way through such an activation, which `write_pixels` is then spared."""
    first = _rows(sink.height, sink.width * sink.channels, run, 1)[0] + run.channel
    scale, shift = Memory(sink.scale + run.channel), Memory(sink.shift + run.channel)
    for pixel, k, activation in _each_curve(sink, run):
        at = first + (run.left + pixel * run.step) * sink.channels
        gradient = Variable(Memory(given.data + pixel * given.pixel)[k])
        with when(sink.extra > 0):
            gradient.value += Memory(sink.extra + at)[k]
        _, slope = activation(
            multiply_add(Memory(sink.gate + at)[k], scale[k], shift[k]), as_floats(sink.leak)
        )
        Memory(made.data + pixel * made.pixel)[k] = gradient.value * slope


def _largest(values: Sequence[Value]) -> tuple[Value, Value]:
    """The first of the largest values, and its place. A NaN wins too."""
    best, choice = values[0], constant(0.0)
    for place, value in enumerate(values[1:], start=1):
        wins = (value > best) | ~value.equals(value)
        best, choice = select(wins, value, best), select(wins, constant(float(place)), choice)
    return best, choice


@emitted
def write_pooled_columns(sink: Any, run: Any, strip: Any, share: Value) -> None:
    """Transform two of the strip's columns at a time, and pool them. The run is of pooled pixels."""
    first, rows, inside = _rows(sink.height, sink.width * sink.channels, run, winograd.TILE // 2)
    places = [i * strip.row for i in range(winograd.WINDOW)]
    for k in loop(run.channels, LANES):
        sums = _Sums(sink, run.channel + k, False)
        for pixel in loop(run.pixels):
            at = first + (run.left + pixel) * sink.channels + run.channel + k
            left, right = (
                winograd.data_out(_column(strip.data + (2 * pixel + x) * strip.pixel + k, places))
                for x in (0, 1)
            )
            windows = [(left[y], right[y], left[y + 1], right[y + 1]) for y in (0, 2)]
            values, choices = zip(*map(_largest, windows), strict=True)
            sums.add(at, rows, values, inside)
            _store(Memory(sink.data + at), rows, values)
            _store(Memory(sink.choices, BYTES).at(at), rows, choices)
        with when(sink.sums > 0):
            sums.store(share)


read_pixels = emitted(_reader(1, winograd.unchanged))
read_window_columns = emitted(_reader(winograd.WINDOW, winograd.data_in))
read_partner_columns = emitted_for_each(winograd.SIDES, lambda side: _reader(side, winograd.gradient_in))
write_pixels = emitted(_writer(1, winograd.unchanged))
write_tile_columns = emitted_for_each(
    winograd.SIDES, lambda side: _writer(winograd.WINDOW, partial(winograd.data_out, side=side))
)
