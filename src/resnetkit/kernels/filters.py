"""Moves weights between PyTorch's layout, whatever its strides, and the matrix kernel's panels.

Weights are packed anew in every call, a cache-sized range at a time. Nothing is remembered, so
no way of changing a parameter can leave a stale copy.
"""

from typing import Any, NamedTuple

from resnetkit.kernels import winograd
from resnetkit.kernels.launch import helper
from resnetkit.kernels.processor import LANES, PANEL
from resnetkit.kernels.simd import INTEGER, Memory, Value, cases, constant, emitted, integers, select


class Filters(NamedTuple):
    """Weights [taps, inputs, outputs] by their strides. Going back, inputs and outputs swap roles."""

    winograd: int
    inputs: int
    outputs: int
    taps: int
    input_stride: int
    output_stride: int
    tap_offsets: int  # int64 [taps]
    packed_tap: int  # floats between taps in a panel, or between Winograd's 36 places
    packed_panel: int  # and between panels


def _lanes(stride: Value, count: Value) -> list[Value]:
    """Offsets of a vector's lanes. Those past the last output repeat it, and their results go unused."""
    return [select(count > lane, constant(lane, INTEGER), count - 1) * stride for lane in range(LANES)]


def _load(at: Value, lanes: list[Value], adjacent: bool) -> Value:
    return Memory(at)[0] if adjacent else Memory(at).gather(lanes)


def _store(at: Value, lanes: list[Value], adjacent: bool, value: Value) -> None:
    if adjacent:
        Memory(at)[0] = value
    else:
        Memory(at).scatter(lanes, value)


def _movers(size: int, inward: winograd.Transform, outward: winograd.Transform) -> tuple[Any, Any]:
    """Functions that pack and unpack one vector of outputs, for `size` x `size` taps."""
    places = len(inward([0.0] * size))

    def pack(
        at: Value, row: Value, column: Value, stride: Value, count: Value, out: Value, place: Value
    ) -> None:
        lanes = _lanes(stride, count)
        for adjacent in cases(stride.equals(1) & (count >= LANES)):
            taps = (
                [_load(at + i * row + j * column, lanes, adjacent) for j in range(size)] for i in range(size)
            )
            for j, values in enumerate(winograd.both_ways(inward, taps)):
                for i, value in enumerate(values):
                    Memory(out)[(i * places + j) * place] = value

    def unpack(
        at: Value, row: Value, column: Value, stride: Value, count: Value, data: Value, place: Value
    ) -> None:
        lanes = _lanes(stride, count)
        for adjacent in cases(stride.equals(1) & (count >= LANES)):
            packed = ([Memory(data)[(i * places + j) * place] for j in range(places)] for i in range(places))
            for j, values in enumerate(winograd.both_ways(outward, packed)):
                for i, value in enumerate(values):
                    _store(at + i * row + j * column, lanes, adjacent, value)

    return emitted(pack), emitted(unpack)


_pack_tap, _unpack_tap = _movers(1, winograd.unchanged, winograd.unchanged)
_pack_square, _unpack_square = _movers(3, winograd.filter_in, winograd.filter_out)


@helper
def move_filters(f: Filters, weight: int, packed: int, first: int, count: int, pack: bool) -> None:
    """Pack outputs `first` to `first + count` of the weights, or unpack their gradient."""
    offsets = integers(f.tap_offsets)
    # Walk the weights in the order they lie in memory: a panel, or one input, at a time.
    span = PANEL if f.output_stride > f.input_stride else count
    for start in range(0, count, span):
        for i in range(f.inputs):
            for j in range(start, min(start + span, count), LANES):
                at = weight + i * f.input_stride + (first + j) * f.output_stride
                to = packed + j // PANEL * f.packed_panel + i * PANEL + j % PANEL
                stride, left = f.output_stride, f.outputs - first - j
                if f.winograd:
                    row, column = offsets[3] - offsets[0], offsets[1] - offsets[0]
                    if pack:
                        _pack_square(at + offsets[0], row, column, stride, left, to, f.packed_tap)
                    else:
                        _unpack_square(at + offsets[0], row, column, stride, left, to, f.packed_tap)
                    continue
                for tap in range(f.taps):
                    if pack:
                        _pack_tap(at + offsets[tap], 0, 0, stride, left, to + tap * f.packed_tap, 0)
                    else:
                        _unpack_tap(at + offsets[tap], 0, 0, stride, left, to + tap * f.packed_tap, 0)
