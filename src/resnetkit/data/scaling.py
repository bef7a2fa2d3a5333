"""Puts all the pictures of a data set that have more than 8 bits on one scale."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from resnetkit.data.images.collections import Images
from resnetkit.data.images.decoding import Unreadable, plain_numbers
from resnetkit.data.images.preprocessing import Preprocessing
from resnetkit.data.images.ranges import ORDINARY, Range, common_range, extent
from resnetkit.support.prefetch import prefetch
from resnetkit.support.progress import SILENT, Progress
from resnetkit.support.threads import thread_quota

SAMPLE = 128  # pictures that the range is taken from
LEAST_SHARE = 0.1  # fewer deep pictures are strays among photos, and need not come from one instrument


class _Measured(NamedTuple):
    bands: int
    extent: Range | None  # None for 8 bits
    whole: bool


def scaled(
    images: Images, rows: list[int], model: Preprocessing | None, progress: Progress = SILENT
) -> tuple[Images, list[str]]:
    """`images` in the range of a `model`, or without one in that of these `rows`, and notes on that."""
    stored, notes = model.value_range if model else None, []
    if model is None:
        with progress.task("Measuring pictures"):
            measured = _measure(images, rows)
        extents = [one.extent for one in measured if one.extent]
        if len(extents) >= LEAST_SHARE * len(rows):
            stored = common_range(extents, all(one.whole for one in measured))
        if stored and stored not in ORDINARY:
            black, white = (f"{end:,.10g}" for end in stored)
            notes.append(
                f"The pictures have more than 8 bits. In all of them {black} is black and {white} white."
            )
        if (bands := max((one.bands for one in measured), default=0)) > 3:
            notes.append(f"The pictures have up to {bands} bands. Only the first three are used.")
    return images.in_range(stored), notes


def _measure(images: Images, rows: list[int]) -> list[_Measured]:
    def measure(row: int) -> _Measured | None:
        with suppress(Unreadable):
            if bands := plain_numbers(images[row]):
                kind = bands.values.dtype
                ends = None if kind == np.uint8 else extent(bands.sample)
                return _Measured(bands.values.shape[2], ends, kind.kind in "ui")
        return None

    distinct = sorted(set(rows))
    measured = dict(zip(distinct, prefetch(measure, distinct, thread_quota()), strict=True))
    return [one for row in rows if (one := measured[row])]
