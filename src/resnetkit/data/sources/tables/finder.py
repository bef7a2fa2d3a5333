"""Finds the pictures that a table's cells name."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import chain
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from urllib.parse import unquote

from resnetkit.data.sources.folders.masks import MASK_FOLDER
from resnetkit.data.sources.folders.tree import Tree
from resnetkit.data.sources.listing import class_name, split_of, words
from resnetkit.data.sources.walking import has_suffix, walk

WHOLE_NUMBER = re.compile(r"0*(\d+?)(?:\.0+)?")
# Folders for lists and tables, which lie beside those of the pictures.
PAPERS = {"meta", "metadata", "annotation", "annotations", "labels", "lists", "splits", "csv", "csvs"}

Hint = str | int | None  # a folder's name, or a split


class Match(NamedTuple):
    folders: tuple[str, ...]  # from the root down, as keys
    path: str


def root_of(table: Path) -> Path:
    """Where to look for the pictures of a table that is given alone."""
    folder, name = table.parent, set(words(table.parent.name))
    if not name or not name <= PAPERS:
        return folder
    own = (files for place, files in walk(folder) if not MASK_FOLDER.search(str(place.relative_to(folder))))
    return folder if any(map(has_suffix, chain.from_iterable(own))) else folder.parent


class Finder:
    """By its path from the table's folder or from `root`, or else by its name anywhere below `root`.

    Without a `tree`, the folders are listed only once a name has to be looked for.
    """

    def __init__(self, root: Path, tree: Tree | None = None) -> None:
        self.root, self._tree = root, tree
        self.has_tree = tree is not None
        self._by_hint: dict[str, dict[Hint, list[Match]]] = {}

    @cached_property
    def tree(self) -> Tree:
        return self._tree or Tree(self.root)

    def path(self, cell: str, table: Path) -> str:
        """Where the cell says that its file is."""
        return str(table.parent / cell.replace("\\", "/"))

    def direct(self, cell: str, table: Path) -> str | None:
        cell = cell.replace("\\", "/")
        # As from `lists/train.txt` to `images/1.jpg`, and as `find photos > /tmp/list.txt` writes.
        above = [table.parent / "..", *[Path()] * (not self.has_tree)] if "/" in cell else []
        for folder in (table.parent, self.root, *above):
            if os.path.isfile(path := os.path.join(folder, cell)):  # noqa: PTH113, PTH118 (once a row)
                return self._as_listed(path)
        return None

    def _as_listed(self, path: str) -> str:
        """One spelling for one file, so that readings can be compared."""
        path = os.path.realpath(path) if ".." in path else os.path.normpath(path)
        if self._tree is None or path in self._listed:
            return path
        return self._spellings.get(_spelling(path), path)

    def search(self, cell: str, hints: Iterable[Hint] = ()) -> list[str]:
        """The pictures of that name, in the folders that the cell names and else in those of `hints`."""
        name, matches = self._named(cell)
        for hint in hints:
            if len(matches) > 1 and hint not in (None, ""):
                hinted = self._within(name).get(_as_key(hint), [])
                if len(matches) < len(self._by_name[name]):
                    hinted = sorted(set(hinted).intersection(matches))
                matches = hinted or matches
        if len(matches) > 1 and len({match.folders for match in matches[:3]}) == 1:  # as `aB` beside `Ab`
            typed = PureWindowsPath(cell).name
            matches = [m for m in matches if typed in (Path(m.path).name, Path(m.path).stem)] or matches
        return [match.path for match in matches[:3]]

    def tells_apart(self, cell: str, hint: Hint) -> bool:
        """Whether some pictures of that name lie in the folder or split `hint`, and others do not."""
        return len({_as_key(hint) in self._hints(match.folders) for match in self._named(cell)[1]}) > 1

    def lies_outside(self, path: str, hint: Hint) -> bool:
        """Whether there is such a folder or split, and the file is not in it."""
        folders = tuple(map(key, Path(path).parent.relative_to(self.root).parts))
        return _as_key(hint) in self._all_hints and _as_key(hint) not in self._hints(folders)

    def _named(self, cell: str) -> tuple[str, list[Match]]:
        *folders, name = (
            key(part) for part in cell.replace("\\", "/").split("/") if part != "." or cell == "."
        )
        name = self._known_as(name)
        matches = self._by_name.get(name, [])
        if folders and (folders[-1] in self.folder_names or len(matches) > 1):  # else the folder was renamed
            near = self._within(name).get(folders[-1], []) + self._within(name).get("", []) if matches else []
            matches = [
                m for m in near if all(a == b for a, b in zip(m.folders[::-1], folders[::-1], strict=False))
            ]
        return name, matches

    def _known_as(self, name: str) -> str:
        """A name may be part of a web address, or of a format that all pictures have been converted from."""
        if name not in self._by_name:
            name = key(unquote(name.partition("?")[0]))
        stem, _, suffix = name.rpartition(".")
        return key(stem) if has_suffix(name) and suffix not in self._suffixes else name

    @cached_property
    def _suffixes(self) -> set[str]:
        return {path.rpartition(".")[2].casefold() for path in self._listed}

    def _within(self, name: str) -> dict[Hint, list[Match]]:
        """The pictures of one name by each folder and split above them. Every class may have a `1.jpg`."""
        if name not in self._by_hint:
            index = self._by_hint[name] = defaultdict[Hint, list[Match]](list)
            for match in self._by_name[name]:
                for hint in self._hints(match.folders) or {""}:
                    index[hint].append(match)
        return self._by_hint[name]

    def _hints(self, folders: tuple[str, ...]) -> set[Hint]:
        return {*folders, *map(self._split_ids.get, folders)} - {None}

    @cached_property
    def _all_hints(self) -> set[Hint]:
        return self._hints(tuple(self.folder_names))

    @cached_property
    def folder_names(self) -> set[str]:
        return {key(folder.name) for folder in self.tree.folders.values() if folder is not self.tree.root}

    @cached_property
    def _split_ids(self) -> dict[str, int | None]:
        return {key(folder.name): split_of(folder.name) for folder in self.tree.folders.values()}

    @cached_property
    def _listed(self) -> set[str]:
        return set(self.tree.root.all_pictures())

    @cached_property
    def _spellings(self) -> dict[str, str]:
        root, real = str(self.root), os.path.realpath(self.root)
        spellings = {_spelling(path): path for path in self._listed}
        return spellings | {_spelling(f"{real}/{os.path.relpath(p, root)}"): p for p in self._listed}

    @cached_property
    def _by_name(self) -> dict[str, list[Match]]:
        index = defaultdict(list)
        for folder in self.tree.root.walk():
            folders = tuple(map(key, folder.path.relative_to(self.root).parts))
            for path in folder.pictures:
                name, match = path.rpartition(os.sep)[2], Match(folders, path)
                for known_as in {key(name), key(name.rpartition(".")[0] or name)}:
                    index[known_as].append(match)
        return index


def _as_key(hint: Hint) -> Hint:
    return key(hint) if isinstance(hint, str) else hint


def _spelling(path: str) -> str:
    return key(os.path.abspath(path))  # noqa: PTH100


def key(name: str) -> str:
    """As Windows and macOS compare names. A spreadsheet drops a number's leading zeros, and may add `.0`."""
    number = WHOLE_NUMBER.fullmatch(name)
    return number[1] if number else class_name(name).casefold()
