"""A folder of `.npy` files, named as the arrays in an `.npz` file are."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from resnetkit.data.sources.arrays import CLASS_KEYS, IMAGE_WORDS, LABEL_WORDS, from_arrays
from resnetkit.data.sources.listing import TRAIN, Listing, side_of, words
from resnetkit.support.errors import UserError
from resnetkit.support.text import some


def from_npy(folder: Path, paths: list[Path]) -> Listing:
    names = {path: path.relative_to(folder).as_posix() for path in paths}
    classes = next((path for path in paths if path.stem in CLASS_KEYS), None)

    def by_side(meaning: set[str]) -> dict[int | None, Path]:
        named = [path for path in paths if path != classes and meaning & set(words(path.stem))]
        sides = {side_of(names[path]): path for path in named}
        return sides if len(sides) == len(named) else {}

    images, labels = by_side(IMAGE_WORDS), by_side(LABEL_WORDS)
    pairs = {side: (x, labels[side]) for side, x in images.items() if labels.get(side, x) != x}
    if not pairs:
        raise UserError(
            f"{folder} needs one x.npy and one y.npy, or x_train.npy, y_train.npy, x_test.npy and so on. "
            f"It has: {some(list(names.values()))}."
        )
    if len(pairs) > 1 and None in pairs:
        pairs.setdefault(TRAIN, pairs.pop(None))
    parts = {side: (_load(x), _load(y)) for side, (x, y) in sorted(pairs.items())}
    listing = from_arrays(
        str(folder), parts, _load(classes).ravel().astype(str).tolist() if classes else None
    )
    used = [path for pair in pairs.values() for path in pair]
    unused = [name for path, name in names.items() if path not in (*used, classes)]
    notes = (*listing.notes, *[f"Did not use {some(unused)}."] * bool(unused))
    return replace(listing, notes=notes, understood=some([names[path] for path in used], 6))


def _load(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, "r")
    except (ValueError, OSError) as error:
        # Windows calls a map past the file's end "not enough memory", its error 8.
        if isinstance(error, OSError) and getattr(error, "winerror", None) != 8:
            raise
        raise UserError(
            f"{path} is cut off or damaged, or holds something other than a plain array."
        ) from error
