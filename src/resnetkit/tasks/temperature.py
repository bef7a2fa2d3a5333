"""Temperature scaling (Guo et al. 2017)."""

from collections.abc import Callable

from torch import Tensor

TEMPERATURES = (0.05, 20.0)


def fit_temperature(logits: Tensor, truth: Tensor, activation: Callable[[Tensor], Tensor]) -> float:
    """The divisor of `logits` with which `activation` has the least cross-entropy to `truth`."""
    low, high = TEMPERATURES
    for _ in range(24):  # The loss is convex in 1 / temperature, so bisect on the sign of its slope.
        middle = (low * high) ** 0.5
        too_sure = ((activation(logits / middle) - truth) * logits).sum() > 0
        low, high = (middle, high) if too_sure else (low, middle)
    return (low * high) ** 0.5


def doubt(count: int) -> float:
    """As in Platt's scaling, allow that one more picture could have been a mistake.

    Otherwise a few pictures that are all right would drive every probability to 1.
    """
    return 1 / (count + 2)
