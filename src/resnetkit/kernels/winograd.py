"""Winograd's F(4x4, 3x3): 16 outputs of a 3x3 convolution from 36 multiplications, not 144.

    outputs = data_out(data_in(6x6 pixels) * filter_in(3x3 weights))

The same points give F(3x3, 4x4), for a 4x4 filter. Each function transforms one row, and is applied to the
rows and then the columns of a square. They work on anything that adds and multiplies. The method is from
Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2015). Polynomials are evaluated at 0,
±A, ±B and infinity. With A * B = 1 the constants stay near 1, which keeps rounding errors small.
"""

from collections.abc import Callable, Sequence
from typing import Any

Row = Sequence[Any]
Transform = Callable[[Row], Row]

TILE, WINDOW = 4, 6
SIDES = 3, 4  # of a filter, and so of its tile: the two add up to one more than the window's
A, B = 0.5**0.5, 2.0**0.5
_AT_A, _AT_B = -2 / 3, 1 / 6  # 1 / the product of a point's distances to the other finite points


def _plus_minus(even: Any, factor: float, odd: Any) -> tuple[Any, Any]:
    """Two products with opposite signs, so that each becomes one fused multiply-add."""
    return even + factor * odd, even + -factor * odd


def unchanged(row: Row) -> Row:
    return row


def data_in(row: Row) -> Row:
    d0, d1, d2, d3, d4, d5 = row
    at_a = _plus_minus(d4 - 2.0 * d2, A, d3 - 2.0 * d1)
    at_b = _plus_minus(d4 - 0.5 * d2, B, d3 - 0.5 * d1)
    return d0 + d4 - 2.5 * d2, *at_a, *at_b, d1 + d5 - 2.5 * d3


def data_out(row: Row, side: int = TILE) -> Row:
    m0, m1, m2, m3, m4, m5 = row
    even_a, odd_a, even_b, odd_b = m1 + m2, A * (m1 - m2), m3 + m4, B * (m3 - m4)
    first = m0 + even_a + even_b, odd_a + odd_b
    if side == 3:
        return *first, m5 + 0.5 * even_a + 2.0 * even_b
    return *first, 0.5 * even_a + 2.0 * even_b, m5 + 0.5 * odd_a + 2.0 * odd_b


def _even_and_odd(row: Row, square: float) -> tuple[Any, Any]:
    """The halves of a polynomial with three or four coefficients, at the points that have this square."""
    return row[0] + square * row[2], row[1] + square * row[3] if len(row) == 4 else row[1]


def gradient_in(row: Row) -> Row:
    """The transpose of `data_out`."""
    (even_a, odd_a), (even_b, odd_b) = _even_and_odd(row, 0.5), _even_and_odd(row, 2.0)
    return row[0], *_plus_minus(even_a, A, odd_a), *_plus_minus(even_b, B, odd_b), row[-1]


def filter_in(row: Row) -> Row:
    (even_a, odd_a), (even_b, odd_b) = _even_and_odd(row, 0.5), _even_and_odd(row, 2.0)
    at_a, at_b = _plus_minus(_AT_A * even_a, _AT_A * A, odd_a), _plus_minus(_AT_B * even_b, _AT_B * B, odd_b)
    return row[0], *at_a, *at_b, row[-1]


def filter_out(row: Row, side: int) -> Row:
    """The transpose of `filter_in`."""
    u0, u1, u2, u3, u4, u5 = row
    if side == 4:
        return data_out((u0, _AT_A * u1, _AT_A * u2, _AT_B * u3, _AT_B * u4, u5))
    even_a, even_b = _AT_A * (u1 + u2), _AT_B * (u3 + u4)
    middle = _AT_A * A * (u1 - u2) + _AT_B * B * (u3 - u4)
    return u0 + even_a + even_b, middle, u5 + 0.5 * even_a + 2.0 * even_b
