"""The matrix product that every convolution and gradient spends most of its time in."""

from typing import NamedTuple

import numba

from resnetkit.kernels.processor import LANES, LINE, PANEL, ROWS
from resnetkit.kernels.simd import Memory, Value, Variable, cases, constant, emitted, loop, multiply_add, when


class Left(NamedTuple):
    """A matrix that is read one number at a time, so it may be transposed."""

    data: int
    row: int
    column: int


class Panels(NamedTuple):
    """A matrix in strips of `PANEL` adjacent columns."""

    data: int
    row: int
    panel: int


def _register_tile(a: Left, b: Panels, c: Panels, rows: int, vectors: int, depth: Value, add: Value) -> None:
    """c[rows, vectors * LANES] (+)= a[rows, depth] @ b, with all of c in registers."""
    left, right, result = Memory(a.data), Memory(b.data), Memory(c.data)  # type: ignore[arg-type]
    columns = range(0, vectors * LANES, LANES)
    sums = {(r, j): Variable(constant(0.0)) for r in range(rows) for j in columns}
    for r, j in sums:
        if j % LINE == 0:
            result.prefetch(r * c.row + j)
    for k in loop(depth):
        row_of_b = {j: right[k * b.row + j] for j in columns}
        for r in range(rows):
            number = left.broadcast(k * a.column + r * a.row)
            for j in columns:
                sums[r, j].value = multiply_add(number, row_of_b[j], sums[r, j].value)
    for adding in cases(add > 0):
        for (r, j), total in sums.items():
            result[r * c.row + j] = total.value + result[r * c.row + j] if adding else total.value


@emitted
def _tile(a: Left, b: Panels, c: Panels, rows: Value, columns: Value, depth: Value, add: Value) -> None:
    for wide in cases(columns > LANES):
        for height in range(ROWS, 0, -1):
            with when(rows.equals(height)):
                _register_tile(a, b, c, height, 2 if wide else 1, depth, add)


@numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
def matmul(a: Left, b: Panels, c: Panels, rows: int, columns: int, depth: int, add: bool) -> None:
    """c[rows, columns] (+)= a[rows, depth] @ b[depth, columns], for columns in whole vectors.

    One panel of b stays in the first-level cache while the rows of a pass it. The rows are shared
    out evenly, since a last tile of one or two rows could not keep the multipliers busy.
    """
    tiles = (rows + ROWS - 1) // ROWS
    short, longer = divmod(rows, tiles)
    for panel in range((columns + PANEL - 1) // PANEL):
        right = Panels(b.data + panel * b.panel, b.row, 0)
        top = 0
        for tile in range(tiles):
            height = short + (tile < longer)
            left = Left(a.data + top * a.row, a.row, a.column)
            result = Panels(c.data + panel * c.panel + top * c.row, c.row, 0)
            _tile(left, right, result, height, columns - panel * PANEL, depth, add)
            top += height
