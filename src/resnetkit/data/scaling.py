"""Puts all the pictures of a data set that have more than 8 bits on one scale."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from resnetkit.data.images.collections import ArrayImages
from resnetkit.data.images.decoding import Unreadable, plain_numbers
from resnetkit.data.images.preprocessing import Preprocessing
from resnetkit.data.images.ranges import ORDINARY, Range, common_range, extent
from resnetkit.data.sources.listing import TRAIN, Listing
from resnetkit.support.prefetch import prefetch
from resnetkit.support.progress import SILENT, Progress
from resnetkit.support.threads import thread_quota

SAMPLE = 128  # pictures that the range is taken from
LEAST_SHARE = 0.1  # fewer deep pictures are strays among photos, and need not come from one instrument


class _Measured(NamedTuple):
    bands: int
    extent: Range | None  # None for 8 bits
    whole: bool


def scaled(listing: Listing, model: Preprocessing | None, progress: Progress = SILENT) -> Listing:
    """`listing` in the range of a `model`, or without one in that of its own training pictures."""
    stored, notes = model.value_range if model else None, []
    if model is None and not isinstance(listing.images, ArrayImages):
        rows = _sample(listing)
        with progress.task("Measuring pictures"):
            measured = _measure(listing, rows)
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
    return replace(listing, images=listing.images.in_range(stored), notes=(*listing.notes, *notes))


def _sample(listing: Listing) -> list[int]:
    """As many training pictures of each class, if need be repeated, since a rare one may be the brightest."""
    rows = (
        np.flatnonzero(listing.split_ids == TRAIN)
        if TRAIN in listing.split_ids
        else np.arange(len(listing.split_ids))
    )
    rows = rows[np.argsort(listing.labels[rows], kind="stable")]
    _, starts, counts = np.unique(listing.labels[rows], return_index=True, return_counts=True)
    shares = np.linspace(0, len(starts), SAMPLE, endpoint=False)
    classes = shares.astype(int)
    return rows[starts[classes] + (shares % 1 * counts[classes]).astype(int)].tolist()


def _measure(listing: Listing, rows: list[int]) -> list[_Measured]:
    def measure(row: int) -> _Measured | None:
        with suppress(Unreadable):
            if bands := plain_numbers(listing.images[row]):
                kind = bands.values.dtype
                ends = None if kind == np.uint8 else extent(bands.sample)
                return _Measured(bands.values.shape[2], ends, kind.kind in "ui")
        return None

    distinct = sorted(set(rows))
    measured = dict(zip(distinct, prefetch(measure, distinct, thread_quota()), strict=True))
    return [one for row in rows if (one := measured[row])]
