"""Finds segmentation masks, which lie beside their photos and are no examples.

Names only raise the suspicion, since `mask` may be a class and `1.png` a copy of `1.jpg`. Pixels settle it.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from resnetkit.data.images.decoding import decode
from resnetkit.support.errors import UserError

MASK_WORDS = r"(?:masks?|seg|segmentations?|gt|ground.?truths?|labels?|annotations?|trimaps?)"
MASK_ENDING = re.compile(rf"[-_. ]{MASK_WORDS}(?:[-_ ]?\d+)?$", re.IGNORECASE)
MASK_FOLDER = re.compile(rf"(?<![a-z]){MASK_WORDS}(?![a-z])", re.IGNORECASE)
SAMPLE = 5  # pairs that are decoded for each kind of file in a folder
REGIONS, FLAT_SHARE = 8, 0.9  # a mask has a few colours, apart from soft edges


def find_masks(root: Path, pictures: Mapping[Path, list[str]]) -> set[str]:
    """Those of the `pictures`, listed by folder, that are a flat drawing of another with the same name."""
    apart = {folder for folder in pictures if MASK_FOLDER.search(str(folder.relative_to(root)))}
    photos = _by_stem([file for f in pictures if f not in apart for file in pictures[f]] if apart else [])
    masks: set[str] = set()
    for folder, files in pictures.items():
        kinds = defaultdict(list)
        for kind, pair in _pairs(files, photos if folder in apart else {}):
            kinds[kind].append(pair)
        for pairs in kinds.values():
            sample = pairs[:: len(pairs) // SAMPLE + 1]
            if 2 * sum(_is_mask_of(*pair) for pair in sample) > len(sample):
                masks.update(mask for mask, _ in pairs)
    return masks


def _pairs(files: list[str], elsewhere: Mapping[str, list[str]]) -> Iterator[tuple[object, tuple[str, str]]]:
    """Each file that is named after another, with that one, and what such files have in common."""
    beside = _by_stem(files)
    for stem, namesakes in beside.items():
        bare = MASK_ENDING.sub("", stem)
        if len(namesakes) > 1 or bare != stem or elsewhere:
            for file in namesakes:
                others = (other for place in (beside, elsewhere) for other in place.get(bare, ()))
                if photo := next((other for other in others if other != file), None):
                    yield (Path(file).suffix, bare != stem), (file, photo)


def _by_stem(files: list[str]) -> dict[str, list[str]]:
    stems = defaultdict(list)
    for file in files:
        stems[file.rpartition(os.sep)[2].rpartition(".")[0]].append(file)
    return stems


def _is_mask_of(mask: str, photo: str) -> bool:
    try:
        return _is_flat(mask) and not _is_flat(photo)
    except UserError:
        return False


def _is_flat(file: str) -> bool:
    counts = np.sort(decode(file, 256).convert("L").histogram())
    return bool(counts[-REGIONS:].sum() >= FLAT_SHARE * counts.sum())
