"""Rounds the two factors of a matrix product to int16, which x86-64 multiplies faster than float32.

Each vector that is summed over gets a scale of its own, which makes its norm `NORM`. Then no partial sum of a
product can overflow int32 (Cauchy-Schwarz), and outliers cost precision only in their own vector. Neighbours
along the sum share a 32-bit word, and the scale follows a vector's last word, as a float.
"""

from collections.abc import Callable, Iterator
from typing import Any

from resnetkit.kernels.launch import subroutine
from resnetkit.kernels.matmul import Panel
from resnetkit.kernels.processor import LANES, PANEL
from resnetkit.kernels.simd import (
    INTEGER,
    QUAD,
    ROUNDER,
    Memory,
    Value,
    Variable,
    any_lane,
    constant,
    emitted,
    first_lanes,
    from_quads,
    low_halves,
    multiply_add,
    quad_sums,
    select,
    square_root,
    walk,
    when,
)

NORM = 32767.0
# Where squares would leave float32's range, the values are first multiplied or divided by this.
_RESCALE = 2.0**80
_LEAST_NORM = 1e-33  # so that `NORM` over it is finite


def _norms(squares: Callable[[list[Value] | None], list[Value]]) -> list[Value]:
    """`squares(factors)` emits the sums of squares of the values, each multiplied by its factor first.

    A NaN or an infinity among the values ends up in the norm, and from there in the product.
    """
    sums = squares(None)
    norms = [Variable(square_root(each)) for each in sums]
    tiny, huge = [each < 1 / _RESCALE for each in sums], [each > _RESCALE for each in sums]
    with when(any_lane(*tiny, *huge)):
        factors = [
            select(low, constant(_RESCALE), select(high, constant(1 / _RESCALE), 1.0))
            for low, high in zip(tiny, huge, strict=True)
        ]
        for norm, again, factor in zip(norms, squares(factors), factors, strict=True):
            found = square_root(again) / factor
            norm.value = select(found < _LEAST_NORM, constant(_LEAST_NORM), found)
    return [norm.value for norm in norms]


def _add_square(total: Variable, value: Value, factor: Value | None) -> None:
    value = value if factor is None else value * factor
    total.value = multiply_add(value, value, total.value)


def _words(first: Value, second: Value, factor: Value, interleaved: bool) -> Value:
    first, second = (multiply_add(value, factor, constant(ROUNDER)) for value in (first, second))
    return low_halves(first, second, interleaved)


@emitted
def _round_four_rows(given: Any, made: Any, rows: Value, depth: Value) -> None:
    """One row alone would wait for its own sum, root and quotient. Rows past the last one repeat it."""
    numbers = [select(rows > n, constant(n, INTEGER), rows - 1) for n in range(QUAD)]
    sources, targets = ([n * matrix.row for n in numbers] for matrix in (given, made))
    whole, rest = depth >> (PANEL.bit_length() - 1), depth & (PANEL - 1)

    def halves(memory: Memory, row: Value, last: bool) -> list[Value]:
        values = {j: memory[row + j] for j in (0, LANES)}
        return [first_lanes(value, rest - j) if last else value for j, value in values.items()]

    def steps() -> Iterator[tuple[Memory, Memory, bool]]:
        for source, target in walk(whole, (given.data, PANEL), (made.data, LANES)):
            yield source, target, False
        with when(rest > 0):
            yield Memory(given.data + whole * PANEL), Memory(made.data + whole * LANES), True

    def squares(factors: list[Value] | None) -> list[Value]:
        sums = [[Variable(constant(0.0)) for _ in range(2)] for _ in sources]
        of_rows = from_quads(factors[0]) if factors else [None] * QUAD
        for source, _, last in steps():
            for row, totals, factor in zip(sources, sums, of_rows, strict=True):
                for total, value in zip(totals, halves(source, row, last), strict=True):
                    _add_square(total, value, factor)
        return [quad_sums([first.value + second.value for first, second in sums])]

    (norms,) = _norms(squares)
    factors = from_quads(constant(NORM) / norms)
    for source, target, last in steps():
        for row, place, factor in zip(sources, targets, factors, strict=True):
            first, second = halves(source, row, last)
            target[place] = _words(first, second, factor, interleaved=False)
    for place, scale in zip(targets, from_quads(norms * (1 / NORM)), strict=True):
        Memory(made.data)[place + ((depth + 1) >> 1)] = scale


@emitted
def _round_columns(given: Any, made: Any, depth: Value) -> None:
    columns, pairs, odd = (0, LANES), depth >> 1, (depth & 1) > 0

    def squares(factors: list[Value] | None) -> list[Value]:
        sums = {(row, j): Variable(constant(0.0)) for row in range(2) for j in columns}
        factor = dict(zip(columns, factors, strict=True)) if factors else {}
        for (source,) in walk(pairs, (given.data, 2 * given.row)):
            for (row, j), total in sums.items():
                _add_square(total, source[row * given.row + j], factor.get(j))
        with when(odd):
            for j in columns:
                _add_square(sums[0, j], Memory(given.data)[2 * pairs * given.row + j], factor.get(j))
        return [sums[0, j].value + sums[1, j].value for j in columns]

    norms = _norms(squares)
    factors = [constant(NORM) / norm for norm in norms]

    def pair(source: Memory, target: Memory, alone: bool) -> None:
        rows = [(source[j], constant(0.0) if alone else source[given.row + j]) for j in columns]
        for j, (first, second), factor in zip(columns, rows, factors, strict=True):
            target[j] = _words(first, second, factor, interleaved=True)

    for source, target in walk(pairs, (given.data, 2 * given.row), made):
        pair(source, target, False)
    with when(odd):
        pair(Memory(given.data + 2 * pairs * given.row), Memory(made.data + pairs * made.row), True)
    for j, norm in zip(columns, norms, strict=True):
        Memory(made.data)[((depth + 1) >> 1) * made.row + j] = norm * (1 / NORM)


@subroutine
def round_rows(given: Panel, made: Panel, rows: int, depth: int) -> None:
    """given[rows, depth], summed along its rows. A row of `made` needs `depth / 2 + LANES + 1` words."""
    for row in range(0, rows, QUAD):
        source, target = (
            Panel(given.data + row * given.row, given.row),
            Panel(made.data + row * made.row, made.row),
        )
        _round_four_rows(source, target, rows - row, depth)


@subroutine
def round_columns(given: Panel, made: Panel, depth: int, columns: int) -> None:
    """given[depth, columns], summed down its columns, in whole panels. `made` may lie over its start."""
    for j in range(0, columns, PANEL):
        _round_columns(Panel(given.data + j, given.row), Panel(made.data + j, made.row), depth)
