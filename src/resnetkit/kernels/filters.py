"""Moves weights between PyTorch's layout, whatever its strides, and the matrix kernel's panels.

Unless they are constants, weights are packed anew in every call, a cache-sized range at a time. So no way
of changing a parameter can leave a stale copy.
"""

from functools import partial
from math import isqrt
from typing import Any, NamedTuple

from resnetkit.kernels import winograd
from resnetkit.kernels.launch import helper, subroutine
from resnetkit.kernels.processor import LANES, LINE, PANEL
from resnetkit.kernels.simd import (
    INTEGER,
    QUAD,
    Value,
    cases,
    constant,
    emitted,
    emitted_for_each,
    integers,
    select,
    walk,
)

# Inputs that are moved together. For Winograd their taps wait on a stage in the first-level cache.
STAGED = 8
STAGE_TAP = STAGED * PANEL + LINE


class Filters(NamedTuple):
    """Weights [taps, inputs, outputs] by their strides. Going back, inputs and outputs swap roles.

    In a grouped layer, each `band` of outputs has `inputs` of its own.
    """

    winograd: int  # 1, or -1 to turn each filter by half a circle, or 0 for a direct scheme
    inputs: int
    outputs: int
    taps: int
    input_stride: int
    output_stride: int
    tap_offsets: int  # int64 [taps], ascending
    packed_tap: int  # floats between taps in a panel, or between Winograd's 36 places
    packed_panel: int  # and between panels
    band: int  # a multiple of `PANEL`, or 1 in a depthwise layer
    band_stride: int  # what each further band adds to a weight's address, besides its outputs


class Part(NamedTuple):
    """A range of inputs and a range of outputs."""

    input: int
    inputs: int
    output: int
    outputs: int


class Line(NamedTuple):
    """`length` vectors of outputs, evenly spaced both among the weights and in a panel."""

    weights: int
    weight_step: int
    packed: int
    packed_step: int
    length: int


@emitted
def _move_line(line: Any, stride: Value, outputs: Value, pack: Value) -> None:
    """The outputs lie `stride` apart. Lanes past the last one repeat it, and their results go unused."""
    lanes = [select(outputs > n, constant(n, INTEGER), outputs - 1) * stride for n in range(LANES)]
    adjacent = stride.equals(1) & (outputs >= LANES)
    quads = select(line.weight_step.equals(1) & ~adjacent, line.length >> 2, 0)
    for packing in cases(pack > 0):
        places = [n * line.packed_step for n in range(QUAD)]
        for weights, panel in walk(quads, (line.weights, QUAD), (line.packed, QUAD * line.packed_step)):
            if packing:
                for place, column in zip(places, weights.gather_columns(lanes), strict=True):
                    panel[place] = column
            else:
                weights.scatter_columns(lanes, [panel[place] for place in places])
        done = QUAD * quads
        rest = (
            (line.weights + done, line.weight_step),
            (line.packed + done * line.packed_step, line.packed_step),
        )
        for whole in cases(adjacent):
            for weights, panel in walk(line.length - done, *rest):
                if packing:
                    panel[0] = weights[0] if whole else weights.gather(lanes)
                elif whole:
                    weights[0] = panel[0]
                else:
                    weights.scatter(lanes, panel[0])


def _transformer(side: int) -> Any:
    def transform(stage: Value, step: Value, packed: Value, place: Value, inputs: Value, pack: Value) -> None:
        """Between a filter's taps on the stage, `step` apart, and Winograd's 6x6 places in a panel.

        The vectors between the pass down and the pass across would not fit in AVX2's or NEON's registers.
        They wait in the panel, so unpacking spoils it.
        """
        size = winograd.WINDOW
        for packing in cases(pack > 0):
            for staged, panel in walk(inputs, (stage, PANEL), (packed, PANEL)):
                taps = [[(staged, (side * y + x) * step) for x in range(side)] for y in range(side)]
                rows = [panel.at(size * y * place) for y in range(size)]
                places = [[(row, x * place) for x in range(size)] for row in rows]
                between = [row[:side] for row in places]
                down = list(zip(zip(*taps, strict=True), zip(*between, strict=True), strict=True))
                across = list(zip(between, places, strict=True))
                along = winograd.filter_in if packing else partial(winograd.filter_out, side=side)
                for short, long in down + across if packing else across + down:
                    given, made = (short, long) if packing else (long, short)
                    values = along([memory[index] for memory, index in given])
                    for (memory, index), value in zip(made, values, strict=True):
                        memory[index] = value

    return transform


_transform = emitted_for_each([side**2 for side in winograd.SIDES], lambda taps: _transformer(isqrt(taps)))


@subroutine
def _move_vector(
    f: Filters, weights: int, packed: int, stage: int, outputs: int, inputs: int, pack: bool
) -> None:
    """All taps of a few inputs, for one vector of outputs."""
    offsets = integers(f.tap_offsets)
    taps, tap_step = (stage, STAGE_TAP) if f.winograd else (packed, f.packed_tap)
    corner, step = stage + (f.taps - 1) * STAGE_TAP * (f.winograd < 0), f.winograd * STAGE_TAP
    if f.winograd and not pack:
        _transform(f.taps, corner, step, packed, f.packed_tap, inputs, pack)
    along_taps = f.taps >= QUAD and offsets[f.taps - 1] - offsets[0] == f.taps - 1
    for n in range(inputs if along_taps else f.taps):
        if along_taps:
            line = Line(weights + offsets[0] + n * f.input_stride, 1, taps + n * PANEL, tap_step, f.taps)
        else:
            line = Line(weights + offsets[n], f.input_stride, taps + n * tap_step, PANEL, inputs)
        _move_line(line, f.output_stride, outputs, pack)
    if f.winograd and pack:
        _transform(f.taps, corner, step, packed, f.packed_tap, inputs, pack)


@helper
def move_filters(f: Filters, weight: int, part: Part, packed: int, stage: int, pack: bool) -> None:
    """Pack a part of the weights, or unpack its gradient.

    The weights come from far away, so they are walked in about the order they lie in memory.
    """
    by_outputs = f.output_stride > f.input_stride
    span = PANEL if by_outputs else part.outputs
    step = 16 * STAGED if by_outputs and not f.winograd else STAGED
    for start in range(0, part.outputs, span):
        for i in range(0, part.inputs, step):
            for j in range(start, min(start + span, part.outputs), LANES):
                at = weight + (part.input + i) * f.input_stride + (part.output + j) * f.output_stride
                at += (part.output + j) // f.band * f.band_stride
                to = packed + j // PANEL * f.packed_panel + i * PANEL + j % PANEL
                _move_vector(f, at, to, stage, f.outputs - part.output - j, min(step, part.inputs - i), pack)
