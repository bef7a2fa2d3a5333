"""The matrix product that every convolution and gradient spends most of its time in."""

from typing import Any, NamedTuple

from resnetkit.kernels.launch import subroutine
from resnetkit.kernels.processor import LANES, LINE, PANEL, ROWS
from resnetkit.kernels.simd import (
    Memory,
    Value,
    Variable,
    cases,
    constant,
    emitted,
    loop,
    multiply_add,
    walk,
    when,
)


class Left(NamedTuple):
    """A matrix that is read one number at a time, so it may be transposed."""

    data: int
    row: int
    column: int


class Panel(NamedTuple):
    """A matrix of up to `PANEL` adjacent columns."""

    data: int
    row: int


class Span(NamedTuple):
    """A stretch of memory."""

    start: int
    floats: int


def _register_tile(
    a: Any, b: Any, c: Any, soon: Any, rows: int, vectors: int, depth: Value, add: Value
) -> None:
    """c[rows, vectors * LANES] (+)= a[rows, depth] @ b, with all of c in registers."""
    result = Memory(c.data)
    columns = range(0, vectors * LANES, LANES)
    sums = {(r, j): Variable(constant(0.0)) for r in range(rows) for j in columns}
    for r, j in sums:
        if j % LINE == 0:
            result.prefetch(r * c.row + j)
    for left, right, ahead in walk(depth, (a.data, a.column), b, soon, unroll=4):
        ahead.prefetch(0, level=2)
        row_of_b = {j: right[j] for j in columns}
        for r in range(rows):
            number = left.broadcast(r * a.row)
            for j in columns:
                sums[r, j].value = multiply_add(number, row_of_b[j], sums[r, j].value)
    for adding in cases(add > 0):
        for (r, j), total in sums.items():
            result[r * c.row + j] = total.value + result[r * c.row + j] if adding else total.value


@emitted
def _tile(
    a: Left, b: Panel, c: Panel, soon: Panel, rows: Value, columns: Value, depth: Value, add: Value
) -> None:
    for wide in cases(columns > LANES):
        for height in range(ROWS, 0, -1):
            with when(rows.equals(height)):
                _register_tile(a, b, c, soon, height, 2 if wide else 1, depth, add)


@emitted
def _prefetch(address: Value, floats: Value) -> None:
    for offset in loop(floats, LINE):
        Memory(address).prefetch(offset, level=2)


@subroutine
def matmul(
    a: Left, b: Panel, c: Panel, rows: int, columns: int, depth: int, add: bool, next_b: int, ahead: Span
) -> None:
    """c[rows, columns] (+)= a[rows, depth] @ b[depth, columns], for one panel of whole vectors.

    b stays in the first-level cache while the rows of a pass it. They are shared out evenly, since
    a last tile of one or two rows could not keep the multipliers busy. The memory bus is idle
    meanwhile, so each tile fetches a little of the next product's panel and of `ahead`.
    """
    tiles = (rows + ROWS - 1) // ROWS
    short, longer = divmod(rows, tiles)
    piece = (ahead.floats // tiles + LINE - 1) // LINE * LINE
    top, step = 0, (PANEL + tiles - 1) // tiles
    for tile in range(tiles):
        _prefetch(ahead.start + tile * piece, min(piece, ahead.floats - tile * piece))
        height = short + (tile < longer)
        left, result = Left(a.data + top * a.row, a.row, a.column), Panel(c.data + top * c.row, c.row)
        _tile(left, b, result, Panel(next_b + tile * step * depth, step), height, columns, depth, add)
        top += height
