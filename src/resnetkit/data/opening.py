"""From whatever the user names to a `Dataset`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from resnetkit.data.audit.findings import Problem
from resnetkit.data.dataset import LEFT_OUT, Dataset
from resnetkit.data.images.collections import ArrayImages
from resnetkit.data.images.decoding import Unreadable, peek_size
from resnetkit.data.images.preprocessing import PHOTO_SIDE, Preprocessing, is_small, suggest
from resnetkit.data.loading.store import ImageStore
from resnetkit.data.scaling import scaled
from resnetkit.data.sources import list_source
from resnetkit.data.sources.listing import SPLITS, TRAIN, Listing
from resnetkit.data.sources.options import NO_OPTIONS, DataOptions
from resnetkit.support.progress import SILENT, Progress
from resnetkit.support.text import counted, some

SIZE_SAMPLE = 101


def open_dataset(
    source: Any,
    preprocessing: Preprocessing | None = None,
    progress: Progress = SILENT,
    *,
    size: tuple[int, int] | None = None,
    on_size: Callable[[tuple[int, int]], None] = lambda size: None,
    look_only: bool = False,
    options: DataOptions = NO_OPTIONS,
) -> Dataset:
    """Read a name, a path, `(images, labels)`, a PyTorch data set, or a dict of splits of the last two.

    Every picture is decoded now, so a bad file cannot end a run later. The same pass caches the pictures for
    `preprocessing`, by default the one that suits the data, at `size` if that is given. With `look_only`,
    the cache is not written. `on_size` is told the typical height and width before that long work.
    """
    if isinstance(source, Dataset):
        options.refuse("data that is open already")
        on_size(source.size)
        return source
    listing = list_source(source, progress, options)
    if listing.understood:
        progress.note(_summary(listing))
    typical = _typical_size(listing)
    on_size(typical)
    listing = scaled(listing, preprocessing, progress)
    preprocessing = preprocessing or replace(suggest(typical), value_range=listing.images.value_range)
    preprocessing = replace(preprocessing, size=size or preprocessing.size)
    store = ImageStore(listing, is_small(typical), None if look_only else preprocessing, progress)
    causes = sorted(store.causes.items())
    split_ids = listing.split_ids.copy()
    split_ids[[row for row, _ in causes]] = LEFT_OUT
    return Dataset(
        name=listing.name,
        classes=listing.classes,
        store=store,
        labels=listing.labels,
        split_ids=split_ids,
        groups=listing.groups,
        has_splits=listing.has_splits,
        numbered=listing.numbered,
        size=typical,
        preprocessing=preprocessing,
        unreadable=tuple(
            Problem(listing.images.names[r], cause, SPLITS[listing.split_ids[r]]) for r, cause in causes
        ),
        notes=listing.notes,
    )


def _summary(listing: Listing) -> str:
    classes = f"{counted(len(listing.classes), 'class', 'classes')} ({some(list(listing.classes), 3)})"
    splits = (
        ", ".join(SPLITS[split_id] for split_id in np.unique(listing.split_ids))
        if listing.has_splits
        else "none"
    )
    return f"Read {listing.name} as {classes}, from {listing.understood}. Splits: {splits}."


def _typical_size(listing: Listing) -> tuple[int, int]:
    """The median height and the median width of some training pictures."""
    if isinstance(listing.images, ArrayImages):
        return listing.images.pixels.shape[1], listing.images.pixels.shape[2]
    rows = (
        np.flatnonzero(listing.split_ids == TRAIN)
        if TRAIN in listing.split_ids
        else np.arange(len(listing.split_ids))
    )
    sizes = []
    for row in rows[:: len(rows) // SIZE_SAMPLE + 1].tolist():
        with suppress(Unreadable):
            sizes.append(peek_size(listing.images[row]))
    height, width = np.sort(sizes, axis=0)[len(sizes) // 2].tolist() if sizes else (PHOTO_SIDE, PHOTO_SIDE)
    return height, width
