"""Winograd's F(4x4, 3x3): 16 outputs of a 3x3 convolution from 36 multiplications, not 144.

    outputs = data_out(data_in(6x6 pixels) * filter_in(3x3 weights))

Each function transforms one row, and is applied to the rows and then the columns of a square. They
work on anything that adds and multiplies. The method is from Lavin and Gray, "Fast Algorithms for
Convolutional Neural Networks" (2015). Polynomials are evaluated at 0, ±A, ±B and infinity. With
A * B = 1 the constants stay near 1, which keeps rounding errors small.
"""

from collections.abc import Callable, Sequence
from typing import Any

Row = Sequence[Any]
Transform = Callable[[Row], Row]

TILE, WINDOW = 4, 6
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


def data_out(row: Row) -> Row:
    m0, m1, m2, m3, m4, m5 = row
    even_a, odd_a, even_b, odd_b = m1 + m2, A * (m1 - m2), m3 + m4, B * (m3 - m4)
    return m0 + even_a + even_b, odd_a + odd_b, 0.5 * even_a + 2.0 * even_b, m5 + 0.5 * odd_a + 2.0 * odd_b


def gradient_in(row: Row) -> Row:
    """The transpose of `data_out`."""
    g0, g1, g2, g3 = row
    at_a = _plus_minus(g0 + 0.5 * g2, A, g1 + 0.5 * g3)
    at_b = _plus_minus(g0 + 2.0 * g2, B, g1 + 2.0 * g3)
    return g0, *at_a, *at_b, g3


def filter_in(row: Row) -> Row:
    w0, w1, w2 = row
    at_a = _plus_minus(_AT_A * (w0 + 0.5 * w2), _AT_A * A, w1)
    at_b = _plus_minus(_AT_B * (w0 + 2.0 * w2), _AT_B * B, w1)
    return w0, *at_a, *at_b, w2


def filter_out(row: Row) -> Row:
    """The transpose of `filter_in`."""
    u0, u1, u2, u3, u4, u5 = row
    even_a, even_b = _AT_A * (u1 + u2), _AT_B * (u3 + u4)
    middle = _AT_A * A * (u1 - u2) + _AT_B * B * (u3 - u4)
    return u0 + even_a + even_b, middle, u5 + 0.5 * even_a + 2.0 * even_b
