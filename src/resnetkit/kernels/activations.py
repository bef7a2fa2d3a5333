"""The activations that the kernels apply as they read a map, and their slopes for the way back.

Each maps zero to zero, so a map's padding needs no care.
"""

import math
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from resnetkit.kernels.simd import ROUNDER, Value, constant, power_of_two, select


class Curve(IntEnum):
    NONE = 0
    RELU = 1
    # Those from here on would slow Winograd's transforms, so only a single pixel is read through them.
    RELU6 = 2
    LEAKY_RELU = 3
    HARDSWISH = 4
    SILU = 5
    GELU = 6
    TANH_GELU = 7


class Activation(NamedTuple):
    """Calling one runs PyTorch's own operator."""

    curve: int
    leak: float = 0.0

    def __call__(self, x: Tensor) -> Tensor:
        match self.curve:
            case Curve.LEAKY_RELU:
                return functional.leaky_relu(x, self.leak)
            case Curve.TANH_GELU:
                return functional.gelu(x, approximate="tanh")
            case Curve.RELU:
                return torch.relu(x)
        return getattr(functional, Curve(self.curve).name.lower())(x)


IDENTITY, RELU = Activation(Curve.NONE), Activation(Curve.RELU)

_LEAST_POWER = -110.0  # of two. Below it the result is zero, since smaller floats are slow to multiply.
# Abramowitz and Stegun's 26.2.17, for the normal distribution's tail. Its error is below 1e-7.
_TAIL_SCALE, _TAIL = 0.2316419, (0.0, 0.319381530, -0.356563782, 1.781477937, -1.821255978, 1.330274429)
_CUBIC, _STEEPNESS = 0.044715, math.sqrt(8 / math.pi)  # of GELU's approximation


def at_least(floor: Value, value: Value) -> Value:
    return select(value < floor, floor, value)  # In this order a NaN stays one.


def _at_most(ceiling: float, value: Value) -> Value:
    return select(value > ceiling, constant(ceiling), value)


def _size(x: Value) -> Value:
    return at_least(-1.0 * x, x)


def _polynomial(coefficients: Any, x: Value) -> Value:
    return coefficients[0] + x * _polynomial(coefficients[1:], x) if coefficients[1:] else coefficients[0]


def _decay(x: Value) -> Value:
    """exp(-x), for x that is not negative."""
    power = x * -math.log2(math.e)
    whole = (power + ROUNDER) - ROUNDER
    series = [math.log(2) ** n / math.factorial(n) for n in range(7)]
    return select(power > _LEAST_POWER, _polynomial(series, power - whole) * power_of_two(whole), 0.0)


def _sigmoid(x: Value) -> tuple[Value, Value]:
    """With its slope."""
    decay = _decay(_size(x))
    larger = constant(1.0) / (1.0 + decay)
    return select(x < 0.0, decay * larger, larger), decay * larger * larger


def _normal(x: Value) -> tuple[Value, Value]:
    """The standard normal distribution, and its density."""
    density = _decay(0.5 * x * x) * (2 * math.pi) ** -0.5
    tail = density * _polynomial(_TAIL, constant(1.0) / (1.0 + _TAIL_SCALE * _size(x)))
    return select(x < 0.0, tail, 1.0 - tail), density


def _nearly_normal(x: Value) -> tuple[Value, Value]:
    share, slope = _sigmoid(x * (_STEEPNESS + _STEEPNESS * _CUBIC * x * x))
    return share, slope * (_STEEPNESS + 3 * _STEEPNESS * _CUBIC * x * x)


def _ramp(x: Value) -> tuple[Value, Value]:
    share = _at_most(1.0, at_least(constant(0.0), x * (1 / 6) + 0.5))
    return share, select(_size(x) < 3.0, constant(1 / 6), 0.0)


def _gated(gate: Callable[[Value], tuple[Value, Value]]) -> Callable[[Value, Value], tuple[Value, Value]]:
    """The activation `x * gate(x)`."""

    def curve(x: Value, leak: Value) -> tuple[Value, Value]:
        share, slope = gate(x)
        return x * share, share + x * slope

    return curve


def _relu6(x: Value, leak: Value) -> tuple[Value, Value]:
    return _at_most(6.0, at_least(constant(0.0), x)), select((x <= 0.0) | (x >= 6.0), constant(0.0), 1.0)


def _leaky_relu(x: Value, leak: Value) -> tuple[Value, Value]:
    slope = select(x > 0.0, constant(1.0), leak)
    return x * slope, slope


# Each gives its value and its slope. LLVM drops whichever goes unused.
CURVES = {
    Curve.RELU6: _relu6,
    Curve.LEAKY_RELU: _leaky_relu,
    Curve.HARDSWISH: _gated(_ramp),
    Curve.SILU: _gated(_sigmoid),
    Curve.GELU: _gated(_normal),
    Curve.TANH_GELU: _gated(_nearly_normal),
}
