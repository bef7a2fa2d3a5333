"""Labels in the names of files, as in `cat.0.jpg`, `great_pyrenees_12.jpg` or `0031-dog.png`."""

import re
from collections import Counter
from pathlib import Path

from resnetkit.data.sources.folders.classes import CONTAINERS, NEARLY_ALL
from resnetkit.data.sources.folders.tree import Folder
from resnetkit.data.sources.listing import SPLIT_WORDS, words
from resnetkit.data.sources.reading import Reading

NUMBERED = re.compile(r"(\D*[^\W\d_])[\W_]*\d[\d\W_]*|\d[\d\W_]*([^\W\d_]\D*)")
# What cameras, phones and scripts call their files.
NO_LABELS = CONTAINERS | {
    "dsc",
    "dscn",
    "dscf",
    "pxl",
    "dji",
    "gopr",
    "mvimg",
    "p",
    "photo",
    "pic",
    "picture",
}
NO_LABELS |= {"frame", "screenshot", "scan", "untitled", "download", "copy"}


def from_file_names(splits: dict[Folder, int | None]) -> Reading | None:
    """None unless a few names, each used again and again, cover nearly all pictures of some split."""
    reading = Reading("the file names", [], [], [])
    for split, split_id in splits.items():
        files = split.all_pictures()
        labels = [_label(Path(file).stem) for file in files]
        if sum(map(bool, labels)) >= NEARLY_ALL * len(files) and not set(labels) <= SPLIT_WORDS.keys():
            reading.files += files
            reading.labels += labels
            reading.split_ids += [split_id] * len(files)
    counts = Counter(filter(None, reading.labels))
    only_splits = len(set(zip(reading.labels, reading.split_ids, strict=True))) == len(set(reading.split_ids))
    return reading if 1 < len(counts) <= counts.total() / 2 and not only_splits else None


def _label(stem: str) -> str:
    found = NUMBERED.fullmatch(stem)
    label = (found[1] or found[2]) if found else ""
    if label.lower() in SPLIT_WORDS:
        return label.lower()
    return "" if set(words(label)) <= NO_LABELS | SPLIT_WORDS.keys() else label
