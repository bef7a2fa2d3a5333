"""Finds the typical size of a data set's pictures, and one format that keeps all that they hold."""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from resnetkit.data.images.bands import MAX_BANDS, PixelFormat
from resnetkit.data.images.collections import Images
from resnetkit.data.images.decoding import Unreadable, peek_bands, peek_size
from resnetkit.data.images.preprocessing import PHOTO_SIDE
from resnetkit.data.images.ranges import ORDINARY, Range, common_range, extent
from resnetkit.support.errors import UserError
from resnetkit.support.prefetch import prefetch
from resnetkit.support.threads import thread_quota

LEAST_SHARE = 0.1  # Fewer deep pictures are strays among photos, and need not come from one instrument.
ROUNDING = 0.07  # Of a level: what float16 leaves of a byte that was divided by 255.


class _Measured(NamedTuple):
    bands: int
    extent: Range | None = None  # None for 8 bits.
    whole: bool = True  # The values are of a type for whole numbers.
    bytes_in: tuple[Range, ...] = ORDINARY  # The ranges in which the values are only bytes written otherwise.


def typical_size(images: Images, rows: list[int]) -> tuple[int, int]:
    """The median height and the median width of these pictures."""
    sizes = []
    for row in rows:
        with suppress(Unreadable):
            sizes.append(peek_size(images[row]))
    height, width = np.sort(sizes, axis=0)[len(sizes) // 2].tolist() if sizes else (PHOTO_SIDE, PHOTO_SIDE)
    return height, width


def pixel_format(images: Images, rows: list[int]) -> PixelFormat:
    """The format for these pictures. A row that is given several times counts as often."""
    distinct = sorted(set(rows))
    found = dict(
        zip(distinct, prefetch(lambda row: _measure(images, row), distinct, thread_quota()), strict=True)
    )
    measured = [one for row in rows if (one := found[row])]
    counts = Counter(one.bands for one in measured)
    channels = max(counts, key=counts.__getitem__, default=3)
    if channels > MAX_BANDS:
        raise UserError(
            f"The pictures have {channels} bands, and the limit is {MAX_BANDS}. Keep fewer of them."
        )
    if channels in (1, 3):  # One colour picture makes a set of colour pictures.
        channels = 3 if counts[3] or not counts else 1
    extents = [one.extent for one in measured if one.extent]
    if not extents or len(extents) < LEAST_SHARE * len(rows):
        return PixelFormat(channels)
    ends = common_range(extents, all(one.whole for one in measured), exact=channels not in (1, 3))
    return PixelFormat(channels, ends is not None and any(ends not in one.bytes_in for one in measured), ends)


def format_notes(found: PixelFormat) -> list[str]:
    notes = [f"The pictures have {found.channels} bands, and all are used."] * (found.channels not in (1, 3))
    if found.value_range and found.value_range not in ORDINARY:
        black, white = (f"{end:,.10g}" for end in found.value_range)
        notes.append(
            f"The pictures have more than 8 bits. In all of them {black} is black and {white} white."
        )
    return notes


def _measure(images: Images, row: int) -> _Measured | None:
    try:
        bands = peek_bands(images[row])
    except Unreadable:
        return None
    if isinstance(bands, int):
        return _Measured(bands)
    count = bands.values.shape[2] + bands.alpha_is_a_band
    bands = bands.with_count(count)
    if bands.values.dtype == np.uint8:
        return _Measured(count)
    levels = {ends: bands.sample * np.float32(255 / ends[1]) for ends in ORDINARY}
    bytes_in = tuple(ends for ends, own in levels.items() if not (np.abs(own - own.round()) > ROUNDING).any())
    return _Measured(count, extent(bands.sample), bands.values.dtype.kind in "ui", bytes_in)
