"""Data that is already in Python: `(images, labels)`, a PyTorch data set, or a dict of splits of those."""

import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from resnetkit.data.images.bands import Bands
from resnetkit.data.images.collections import Images, array_stamp, file_stamp, fingerprint, hashed
from resnetkit.data.images.decoding import Unreadable, decode, peek_bands
from resnetkit.data.images.preprocessing import USUAL_DETAIL
from resnetkit.data.sources.arrays import from_arrays, places, plain_labels, to_numpy, with_labels
from resnetkit.data.sources.listing import SPLITS, Listing, split_of
from resnetkit.support.errors import UserError, unknown
from resnetkit.support.progress import Progress

NAME = "the given data"


class ObjectImages(Images):
    """Asks the user's data sets again when a picture is needed, one thread at a time."""

    def __init__(self, items: list[tuple[Any, int]], names: list[str], stamps: np.ndarray) -> None:
        self.items = items
        self.names = names
        self._stamps = stamps
        self._lock = threading.Lock()

    def __getitem__(self, index: int) -> Any:
        with self._lock:
            return _example(*self.items[index])[0]

    def stamps(self) -> np.ndarray:
        return self._stamps


def from_objects(source: Any, progress: Progress) -> Listing:
    parts = _by_split(source)
    if all(_is_pair(part) and _is_stack(part[0]) for part in parts.values()):
        return from_arrays(NAME, {split_id: (to_numpy(x), y) for split_id, (x, y) in parts.items()})
    datasets = {split_id: _as_dataset(part) for split_id, part in parts.items()}
    items, names, stamps, split_ids, labels = [], [], [], [], []
    with progress.task("Listing pictures", sum(map(len, datasets.values())), "images") as advance:
        for split_id, dataset in datasets.items():
            for index, place in enumerate(places(split_id, len(dataset))):
                image, label = _example(dataset, index)
                is_file = isinstance(image, str | os.PathLike)
                items.append((dataset, index))
                names.append(os.fspath(image) if is_file else place)
                stamps.append(file_stamp(image) if is_file else _content_stamp(image))
                labels.append(label)
                split_ids.append(split_id)
                advance(1)
    known, classes = _labels(datasets, plain_labels(NAME, labels, len(labels)))
    images = ObjectImages(items, names, np.array(stamps, np.uint64))
    return with_labels(Listing(NAME, images, [], split_ids, classes=classes), [known])


def _by_split(source: Any) -> dict[int | None, Any]:
    if not isinstance(source, Mapping):
        return {None: source}
    split_ids: dict[int | None, Any] = {}
    for name, part in source.items():
        if split_of(str(name)) is None:
            raise unknown("split", str(name), SPLITS)
        if split_ids.setdefault(split_of(str(name)), part) is not part:
            raise UserError(f"The split {name} is given twice.")
    if not split_ids:
        raise UserError("The dict of splits is empty.")
    return split_ids


def _is_pair(part: Any) -> bool:
    if not isinstance(part, tuple | list) or len(part) != 2:
        return False
    return all(hasattr(half, "__len__") for half in part) and (isinstance(part, tuple) or _is_stack(part[0]))


def _is_stack(images: Any) -> bool:
    return getattr(images, "ndim", 1) > 1


def _as_dataset(part: Any) -> Any:
    if _is_pair(part):
        return list(zip(part[0], plain_labels(NAME, part[1], len(part[0])), strict=True))
    if _is_stack(part):
        raise UserError("An array alone has no labels. Give (images, labels).")
    if isinstance(part, str | bytes) or not (hasattr(part, "__len__") and hasattr(part, "__getitem__")):
        raise UserError(
            f"Cannot read a {type(part).__name__}. Give a path, (images, labels), or a Dataset with a length."
        )
    return part


def _example(dataset: Any, index: int) -> tuple[Any, Any]:
    example = dataset[index]
    if isinstance(example, Mapping):
        keys = ("image", "img"), ("label", "fine_label", "labels")
        example = [example[key] for names in keys for key in [name for name in names if name in example][:1]]
    if not isinstance(example, tuple | list) or len(example) < 2:
        raise UserError("Each item of a Dataset must be (image, label), or a dict with those keys.")
    return example[0], example[1]


def _content_stamp(image: Any) -> int:
    with suppress(Unreadable):
        if isinstance(bands := peek_bands(image, check=True), Bands):  # Its levels depend on the range.
            return hashed(
                *(array_stamp(part) for part in (bands.values, bands.alpha) if part is not None),
                bands.inverted,
            )
        return fingerprint(np.asarray(decode(image, 4 * USUAL_DETAIL)))
    return 0


def _labels(datasets: dict[int | None, Any], labels: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """With the `classes` of torchvision's data sets. Splits that differ in them are matched by name."""
    lists = [_classes(dataset) for dataset in datasets.values()]
    if labels.dtype.kind != "i" or not all(lists):
        return labels, lists[0] * all(classes == lists[0] for classes in lists)
    if all(classes == lists[0] for classes in lists):
        return labels, lists[0]
    parts = np.split(labels, np.cumsum([len(dataset) for dataset in datasets.values()]))
    return np.concatenate(
        [np.array([*names, ""])[part] for names, part in zip(lists, parts, strict=False)]
    ), []


def _classes(dataset: Any) -> list[str]:
    if hasattr(dataset, "classes"):
        return [str(name) for name in dataset.classes]
    return _classes(dataset.dataset) if hasattr(dataset, "dataset") else []  # a Subset
