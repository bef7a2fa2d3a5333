"""The matrix product that every convolution and gradient spends most of its time in."""

from typing import Any, NamedTuple

from resnetkit.kernels.launch import subroutine
from resnetkit.kernels.processor import HAS_INT16, LANES, LINE, PANEL, ROWS
from resnetkit.kernels.simd import (
    WORDS,
    Memory,
    Value,
    Variable,
    cases,
    constant,
    emitted,
    from_words,
    loop,
    multiply_add,
    multiply_add_pairs,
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
    a: Any, b: Any, c: Any, soon: Any, rows: int, vectors: int, depth: Value, add: Value, rounded: bool
) -> None:
    """c[rows, vectors * LANES] (+)= a[rows, depth] @ b, with all of c in registers.

    If the factors are `rounded`, each word is a pair of int16, and the sums are int32 until scaled.
    """
    result = Memory(c.data)
    columns = range(0, vectors * LANES, LANES)
    zero, step = (constant(0, WORDS), multiply_add_pairs) if rounded else (constant(0.0), multiply_add)
    sums = {(r, j): Variable(zero) for r in range(rows) for j in columns}
    for r, j in sums:
        if j % LINE == 0:
            result.prefetch(r * c.row + j)
    for left, right, next_row in walk(depth, (a.data, a.column), b, soon, unroll=4):
        next_row.prefetch(0, level=2)
        row_of_b = {j: right[j] for j in columns}
        for r in range(rows):
            number = left.broadcast(r * a.row)
            for j in columns:
                sums[r, j].value = step(number, row_of_b[j], sums[r, j].value)
    for adding in cases(add > 0):
        if rounded:
            of_rows, of_columns = Memory(a.data + depth * a.column), Memory(b.data + depth * b.row)
            scales = {j: of_columns[j] for j in columns}
        for r in range(rows):
            of_row = of_rows.broadcast(r * a.row) if rounded else None
            for j in columns:
                total, place = sums[r, j].value, r * c.row + j
                if of_row:
                    before = result[place] if adding else constant(0.0)
                    result[place] = multiply_add(from_words(total) * of_row, scales[j], before)
                else:
                    result[place] = total + result[place] if adding else total


@emitted
def _tile(
    a: Left,
    b: Panel,
    c: Panel,
    soon: Panel,
    rows: Value,
    columns: Value,
    depth: Value,
    add: Value,
    int16: Value,
) -> None:
    for rounded in cases(int16 > 0) if HAS_INT16 else [False]:
        for wide in cases(columns > LANES):
            for height in range(ROWS, 0, -1):
                with when(rows.equals(height)):
                    _register_tile(a, b, c, soon, height, 2 if wide else 1, depth, add, rounded)


@emitted
def _prefetch(address: Value, floats: Value) -> None:
    for offset in loop(floats, LINE):
        Memory(address).prefetch(offset, level=2)


@subroutine
def matmul(
    a: Left,
    b: Panel,
    c: Panel,
    rows: int,
    columns: int,
    depth: int,
    add: bool,
    next_b: int,
    prefetched: Span,
    int16: int,
) -> None:
    """c[rows, columns] (+)= a[rows, depth] @ b[depth, columns], for one panel of whole vectors.

    b stays in the first-level cache while the rows of a pass it. They are shared out evenly, since
    a last tile of one or two rows could not keep the multipliers busy. The memory bus is idle
    meanwhile, so each tile fetches a little of the next product's panel and of `prefetched`.
    In `int16`, a and b are rounded, and the depth is in words.
    """
    tiles = (rows + ROWS - 1) // ROWS
    short, longer = divmod(rows, tiles)
    piece = (prefetched.floats // tiles + LINE - 1) // LINE * LINE
    top, step = 0, (PANEL + tiles - 1) // tiles
    for tile in range(tiles):
        _prefetch(prefetched.start + tile * piece, min(piece, prefetched.floats - tile * piece))
        height = short + (tile < longer)
        left, result = Left(a.data + top * a.row, a.row, a.column), Panel(c.data + top * c.row, c.row)
        _tile(left, b, result, Panel(next_b + tile * step * depth, step), height, columns, depth, add, int16)
        top += height
