"""A CSV or TSV table of files and labels, as people and spreadsheets save one."""

import csv
import io
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from resnetkit.data.images import FileImages
from resnetkit.data.sources.listing import TRAIN, Listing, class_name, make_listing, side_of, unlabelled_note
from resnetkit.data.walking import SUFFIXES as PICTURE_SUFFIXES
from resnetkit.data.walking import all_files, is_picture
from resnetkit.support.errors import UserError
from resnetkit.support.text import some

SUFFIXES = (".csv", ".tsv")
DELIMITERS = ",;\t|"
HEADER_WITHIN = 50  # rows
COLUMNS = {  # headings in order of preference, without case, spaces and punctuation
    "file": (
        *("path", "filepath", "imagepath", "file", "filename", "imagefile", "image", "imagename", "img"),
        *("photo", "picture", "fname", "paths", "filepaths", "files", "filenames", "images"),
        *("imageid", "id", "name"),
    ),
    "label": ("label", "classname", "class", "labelname", "category", "labels", "target", "species", "breed"),
    "split": ("split", "subset", "set", "dataset", "partition"),
    "group": ("group", "groupid"),
}


@dataclass(frozen=True)
class Row:
    line: int
    file: str
    label: str
    side: int | None
    group: str


def from_tables(source: Path, tables: list[Path]) -> Listing:
    """One table, or the tables of a folder that are named after splits."""
    by_split = len(tables) > 1
    if by_split:
        found, tables = tables, [table for table in tables if side_of(table.stem) is not None]
        if not tables:
            raise UserError(
                f"{source} holds several tables ({some([t.name for t in found])}). Give one of them."
            )
    rows = [row for table in tables for row in _read(table, side_of(table.stem) if by_split else None)]
    labelled = [row for row in rows if row.label]
    has_splits = any(row.side is not None for row in labelled)
    return make_listing(
        str(source),
        FileImages([row.file for row in labelled]),
        [row.label for row in labelled],
        [row.side or TRAIN for row in labelled] if has_splits else None,
        groups=[row.group for row in labelled] if any(row.group for row in labelled) else (),
        notes=unlabelled_note([f"{row.file} (line {row.line})" for row in rows if not row.label]),
    )


def _read(table: Path, side: int | None) -> list[Row]:
    try:
        text = table.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{table} is not UTF-8 text. Save it as CSV UTF-8.") from error
    delimiter, columns, header = _find_header(table, text)
    finder, rows = Finder(table), []
    for line, cells in _records(table, text, delimiter):
        if line <= header.line or cells == header.cells or not any(cells) or _is_comment(cells):
            continue
        if any(cells[len(header.cells) :]):
            raise UserError(
                f"Line {line} of {table} has too many cells. Put quotes round text with {delimiter!r}."
            )
        values = {role: cells[place] if place < len(cells) else "" for role, place in columns.items()}
        if "\n" in values["file"] + values["label"]:
            raise UserError(f"Line {line} of {table} opens a quote that does not close on that line.")
        if not values["file"]:
            raise UserError(f"Line {line} of {table} names no file.")
        split = values.get("split")
        if split and side_of(split) is None:
            raise UserError(f"Line {line} of {table} has the split {split!r}. Use train, validation or test.")
        file = finder.find(values["file"], values["label"], line)
        row_side = side_of(split) if split else side
        rows.append(Row(line, file, values["label"], row_side, values.get("group", "")))
    if rows and not finder.found_any:
        raise UserError(
            f"None of the files in {table} exists, such as {rows[0].file}. Paths start at its folder."
        )
    return rows


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and not any(cells[1:])


def _records(table: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"Line {line} of {table} cannot be read: {error}.") from error


@dataclass(frozen=True)
class Header:
    line: int
    cells: list[str]


def _find_header(table: Path, text: str) -> tuple[str, dict[str, int], Header]:
    """The delimiter, the place of each column, and the first row that names the two that are needed."""
    start = "\n".join(text.split("\n", HEADER_WITHIN)[:HEADER_WITHIN])
    for delimiter in DELIMITERS:
        records = [(line, cells) for line, cells in _records(table, start, delimiter) if any(cells)]
        for place, (line, cells) in enumerate(records):
            if place == 0 and len(cells) == 2 and cells[0].lower().endswith(PICTURE_SUFFIXES):
                return delimiter, {"file": 0, "label": 1}, Header(0, ["", ""])
            if columns := _columns(cells):
                return delimiter, columns, Header(line, cells)
    first = next((line.strip() for line in start.splitlines() if line.strip()), "")
    raise UserError(
        f"{table} needs a header row with the columns `file` and `label`. It starts with {first[:60]!r}."
    )


def _columns(cells: list[str]) -> dict[str, int] | None:
    headings = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
    columns = {}
    for role, names in COLUMNS.items():
        if name := next((name for name in names if name in headings), None):
            columns[role] = headings.index(name)
    rest = [place for place, heading in enumerate(headings) if heading and place not in columns.values()]
    if "file" in columns and "label" not in columns and len(rest) == 1:
        columns["label"] = rest[0]
    return columns if {"file", "label"} <= set(columns) else None


class Finder:
    """Finds a table's files: by their path from its folder, or else anywhere below it by their name."""

    def __init__(self, table: Path) -> None:
        self.table = table
        self.found_any = False

    def find(self, text: str, label: str, line: int) -> str:
        """A file that is not found keeps its path, and is reported with the unreadable ones."""
        wanted = PurePosixPath(text.replace("\\", "/"))
        direct = self.table.parent / wanted
        matches = [str(direct)] if os.path.isfile(direct) else self._search(wanted, label)  # noqa: PTH113
        if len(matches) > 1:
            raise UserError(
                f"Line {line} of {self.table}: {text!r} could be {some(matches, 2)}. Give its full path."
            )
        self.found_any |= bool(matches)
        return matches[0] if matches else str(direct)

    def _search(self, wanted: PurePosixPath, label: str) -> list[str]:
        """Files of that name, in the folders that the path names as far as they are below the table."""
        matches = [path for path in self._by_name.get(_key(wanted.name), []) if self._fits(path, wanted)]
        for hint in (label, self.table.stem):  # class folders; train.csv beside train/ and test/
            matches = [path for path in matches if _key(hint) in self._parts(path)[:-1]] or matches
        return matches

    def _fits(self, path: str, wanted: PurePosixPath) -> bool:
        folders = zip(self._parts(path)[-2::-1], wanted.parts[-2::-1], strict=False)
        return all(found == _key(named) for found, named in folders)

    def _parts(self, path: str) -> list[str]:
        return [_key(part) for part in Path(path).relative_to(self.table.parent).parts]

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in filter(is_picture, all_files(self.table.parent)):
            for name in {Path(path).name, Path(path).stem}:
                index[_key(name)].append(path)
        return index


def _key(name: str) -> str:
    """As Windows and macOS compare names. A spreadsheet drops the leading zeros of a number."""
    return name.lstrip("0") if name.isdecimal() else class_name(name).casefold()
