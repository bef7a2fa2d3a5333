"""Moves weights between PyTorch's layout, whatever its strides, and the matrix kernel's panels.

Weights are packed anew in every call, a cache-sized range at a time. Nothing is remembered, so
no way of changing a parameter can leave a stale copy.
"""

from typing import Any, NamedTuple

from resnetkit.kernels import winograd
from resnetkit.kernels.launch import helper, subroutine
from resnetkit.kernels.processor import LANES, PANEL
from resnetkit.kernels.simd import INTEGER, Memory, Value, cases, constant, emitted, integers, loop, select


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


def _mover(size: int, transform: winograd.Transform, packing: bool) -> Any:
    """Moves `size` x `size` taps as one, for one vector of outputs and a few inputs."""
    places = winograd.WINDOW if size > 1 else 1

    def move(
        f: Any, weights: Value, row: Value, column: Value, packed: Value, outputs: Value, inputs: Value
    ) -> None:
        # Lanes past the last output repeat it, and their results go unused.
        lanes = [
            select(outputs > n, constant(n, INTEGER), outputs - 1) * f.output_stride for n in range(LANES)
        ]
        for adjacent in cases(f.output_stride.equals(1) & (outputs >= LANES)):
            for i in loop(inputs):
                first, panel = weights + i * f.input_stride, Memory(packed + i * PANEL)
                taps = [[Memory(first + y * row + x * column) for x in range(size)] for y in range(size)]
                offsets = [[(y * places + x) * f.packed_tap for x in range(places)] for y in range(places)]
                if packing:
                    given = [[tap[0] if adjacent else tap.gather(lanes) for tap in line] for line in taps]
                else:
                    given = [[panel[offset] for offset in line] for line in offsets]
                for x, values in enumerate(winograd.both_ways(transform, given)):
                    for y, value in enumerate(values):
                        if packing:
                            panel[offsets[y][x]] = value
                        elif adjacent:
                            taps[y][x][0] = value
                        else:
                            taps[y][x].scatter(lanes, value)

    return emitted(move)


_pack_tap, _unpack_tap = _mover(1, winograd.unchanged, True), _mover(1, winograd.unchanged, False)
_pack_square, _unpack_square = _mover(3, winograd.filter_in, True), _mover(3, winograd.filter_out, False)


@subroutine
def _move_inputs(f: Filters, weights: int, packed: int, outputs: int, inputs: int, pack: bool) -> None:
    offsets = integers(f.tap_offsets)
    if f.winograd:
        row, column = offsets[3] - offsets[0], offsets[1] - offsets[0]
        if pack:
            _pack_square(f, weights + offsets[0], row, column, packed, outputs, inputs)
        else:
            _unpack_square(f, weights + offsets[0], row, column, packed, outputs, inputs)
        return
    for tap in range(f.taps):
        if pack:
            _pack_tap(f, weights + offsets[tap], 0, 0, packed + tap * f.packed_tap, outputs, inputs)
        else:
            _unpack_tap(f, weights + offsets[tap], 0, 0, packed + tap * f.packed_tap, outputs, inputs)


@helper
def move_filters(f: Filters, weight: int, packed: int, first: int, count: int, pack: bool) -> None:
    """Pack outputs `first` to `first + count` of the weights, or unpack their gradient.

    The weights come from far away, so they are walked in about the order they lie in memory.
    """
    span, step = (PANEL, 64) if f.output_stride > f.input_stride else (count, 8)
    for start in range(0, count, span):
        for i in range(0, f.inputs, step):
            for j in range(start, min(start + span, count), LANES):
                at = weight + i * f.input_stride + (first + j) * f.output_stride
                to = packed + j // PANEL * f.packed_panel + i * PANEL + j % PANEL
                _move_inputs(f, at, to, f.outputs - first - j, min(step, f.inputs - i), pack)
