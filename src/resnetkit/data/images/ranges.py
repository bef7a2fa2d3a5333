"""Which values are black and white, in pictures that have more than 8 bits."""

import math
from collections.abc import Sequence

import numpy as np

type Range = tuple[float, float]  # black, white

FRACTIONS, BYTES = (0.0, 1.0), (0.0, 255.0)  # how arrays hold ordinary photos
ORDINARY = (FRACTIONS, BYTES)
# Each further step is one more brightness at which a picture would turn darker, so 10 and 14 bits have none.
STEPS = (1, 255, 4095, 65535)
HOUNSFIELD = (-1024, 3071)  # 12 bits, as a CT scanner shifts them
OVERSHOOT = 0.1  # of a range, at either end: what a bicubic filter or a calibration leaves in floats


def core(values: np.ndarray) -> Range:
    """The lowest and highest level that a patch of 2x2 pixels reaches, which no hot or dead pixel moves.

    `values` is float HWC, with NaN where there is no data.
    """

    def patches(pick: np.ufunc) -> np.ndarray:
        rows = pick(values[1:], values[:-1]) if len(values) > 1 else values
        return pick(rows[:, 1:], rows[:, :-1]) if rows.shape[1] > 1 else rows

    low, high = _ends(patches(np.maximum))[0], _ends(patches(np.minimum))[1]
    return (low, high) if low <= high and (low or high) else _ends(values)  # or it has only fine detail


def extent(values: np.ndarray) -> Range:
    """The lowest and highest value, apart from lone pixels that lie far from all the rest."""
    return _near(values, *core(values))


def usual_ranges(dtype: np.dtype) -> list[Range]:
    """Those that pictures of this type of number come in, from the narrowest."""
    steps = STEPS if dtype.kind in "fb" else STEPS[2:] if dtype.itemsize == 2 else STEPS[1:]
    return [*((0, white) for white in steps), *([HOUNSFIELD] if dtype.kind == "i" else [])]


def fixed_range(values: np.ndarray, dtype: np.dtype) -> Range:
    """For a model without a range: the first usual one that holds the picture, or else the picture's own."""
    low, high = core(values)
    for black, white in usual_ranges(dtype):
        # Light may be brighter than white, and a picture of 0 to 255 that stays below 2 shows nothing.
        most = 2 if white == 1 else white * (1 + OVERSHOOT * (dtype.kind == "f"))
        if black - OVERSHOOT * max(high, 1) <= low and high <= most:
            return black, white
    low, high = extent(values)
    return (low, high) if low < high else (min(low, 0), max(high, 0))


def range_for(values: np.ndarray, dtype: np.dtype, stored: Range) -> Range:
    """A model's `stored` range. But one of ordinary photos takes them from 0 to 1 and from 0 to 255 alike."""
    if stored not in ORDINARY:
        return stored
    low, high = _ends(values)
    if stored == BYTES and _are_fractions(low, high) and (values % 1 > 0).any():
        return FRACTIONS
    far = 16 * stored[1]  # no glint is so bright
    return fixed_range(values, dtype) if high > far and core(values)[1] > far else stored


def common_range(extents: Sequence[Range], whole: bool, exact: bool = False) -> Range | None:
    """One range for pictures with these extents, whose values may be `whole` numbers.

    Its ends are round, so that it leaves room for a brighter picture and seldom moves when some are added.
    Unless it is to be `exact`, it may clip a little noise. Among many bands, one may lie wholly within that.
    """
    lows, highs = np.sort(extents, axis=0).T
    odd = len(extents) // 20  # such as a frame that is all glare
    low, high = _near(np.array(extents), lows[odd], highs[-1 - odd])
    if low == high:
        return None
    has_fractions = not whole and any(_are_fractions(*ends) and ends[1] > 0 for ends in extents)
    for black, white in (FRACTIONS,) if has_fractions else ORDINARY:
        slack = 0 if whole or exact else OVERSHOOT * white
        if black - slack <= low and high <= white + slack and high - low >= white / 4:
            return black, white
    step = 2.0 ** math.ceil(math.log2((high + whole - low) / 2))
    black = 0.0 if -step / 16 < low < 0 and not exact else math.floor(low / step) * step
    return black, math.ceil((high + whole) / step) * step - whole


def _are_fractions(low: float, high: float) -> bool:
    return low >= -OVERSHOOT and high <= 1 + OVERSHOOT


def _ends(values: np.ndarray) -> Range:
    return float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))


def _near(values: np.ndarray, low: float, high: float) -> Range:
    """The ends of the values that are no farther outside `low` to `high` than those are apart."""
    reach = high - low or abs(high) or math.inf
    return _ends(values[(values >= low - reach) & (values <= high + reach)])
