"""Names all that a reading does not use, so that nothing vanishes without a word."""

import os
import re
from collections import Counter
from pathlib import Path

from resnetkit.data.sources.archives import SUFFIXES as ARCHIVES
from resnetkit.data.sources.choosing import MOST_TABLES, NOTES, table_files
from resnetkit.data.sources.folders.tree import Tree
from resnetkit.data.sources.reading import Reading
from resnetkit.data.sources.walking import contents, is_picture
from resnetkit.support.text import counted, some

PAPERWORK = re.compile(r"(readme|licen[cs]e|citation|thumbs\.db|desktop\.ini)\b", re.IGNORECASE)


def leftovers(tree: Tree, reading: Reading) -> list[str]:
    return [*_pictures(tree, reading), *_masks(tree, reading), *_other_files(tree, reading)]


def unnamed_neighbours(reading: Reading) -> list[str]:
    """For a table given alone: the pictures that lie among those that it names."""
    named = set(reading.files)
    folders = filter(os.path.isdir, sorted({file.rpartition(os.sep)[0] or "." for file in named}))
    files = (os.path.normpath(file) for folder in folders for file in contents(folder)[1])
    others = [file for file in files if file not in named and is_picture(file)]
    return [
        f"Left out {counted(len(others), 'picture')} that the table does not name: {some(others, 2)}."
    ] * bool(others)


def _pictures(tree: Tree, reading: Reading) -> list[str]:
    """Counted by the highest folder of which nothing is used."""
    used = set(reading.files)
    unused = {folder: sum(file not in used for file in folder.pictures) for folder in tree.root.walk()}
    below = dict(unused)
    for folder in reversed(unused):
        below[folder] += sum(below[inner] for inner in folder.folders)
    places, pending = {}, [tree.root]
    while pending:
        folder = pending.pop()
        whole = below[folder] == folder.count
        places[folder.path] = folder.count if whole else unused[folder]
        pending += [] if whole else reversed(folder.folders)
    parts = [f"{count:,} in {place}" for place, count in places.items() if count]
    total = counted(below[tree.root], "picture")
    return [f"Left out {total} outside this reading: {some(parts)}."] * bool(parts)


def _masks(tree: Tree, reading: Reading) -> list[str]:
    masks = sorted(tree.masks.difference(reading.files))
    return [f"Left out {counted(len(masks), 'mask')} of other pictures: {some(masks, 1)}."] * bool(masks)


def _other_files(tree: Tree, reading: Reading) -> list[str]:
    files = [file for file in tree.files("") if file not in reading.tables and not PAPERWORK.match(file.name)]
    tables = set(table_files(tree))
    if len(tables) > MOST_TABLES:
        tables = {file for file in tables if file.parent == tree.path or file.suffix.lower() not in NOTES}
    named = [file for file in files if file in tables or file.name.lower().endswith(ARCHIVES)]
    notes = [f"Did not use {some([str(file.relative_to(tree.path)) for file in named])}."] * bool(named)
    if rest := sorted(set(files).difference(named)):
        kinds = Counter(file.suffix.lower() or "no extension" for file in rest)
        counts = some([f"{kind} ({count:,})" for kind, count in kinds.most_common()])
        bare = _without_pictures(tree, {file.parent for file in rest})
        notes.append(
            f"Passed over {counted(len(rest), 'file')} in no picture format that is read: {counts}."
            + f" There is nothing else in {some(bare)}." * bool(bare)
        )
    return notes


def _without_pictures(tree: Tree, folders: set[Path]) -> list[str]:
    return sorted(str(folder.relative_to(tree.path)) for folder in folders if not tree.folders[folder].count)
