"""A table that names pictures: which column does, where the rows begin, and which files they mean."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise, zip_longest
from pathlib import Path

from resnetkit.data.sources.folders.classes import NEARLY_ALL, plain_split
from resnetkit.data.sources.listing import TEST, TRAIN, split_of
from resnetkit.data.sources.options import Column
from resnetkit.data.sources.reading import several_readings
from resnetkit.data.sources.tables.finder import Finder, Hint, key
from resnetkit.data.sources.tables.sheets import TEXTS, TOP, Row, Sheet, holds_numbers, read_sheets, sampled
from resnetkit.data.sources.walking import has_suffix
from resnetkit.support.errors import UserError
from resnetkit.support.text import some

# In order of preference, without case, spaces and punctuation. They only settle what the cells leave open.
FILE_HEADINGS = (
    *("path", "filepath", "imagepath", "file", "filename", "imagefile", "image", "imagename", "img"),
    *("photo", "picture", "fname", "paths", "filepaths", "files", "filenames", "images"),
    *("imageid", "id", "name"),
)
LABEL_HEADINGS = (
    *("label", "class", "category", "labels", "target", "classname", "labelname", "species", "breed"),
    *("choice", "tags"),
)
OFTEN = 0.1  # the share of rows whose names recur in other folders, from which a name alone is no evidence

Names = Callable[[str], object]  # whether a cell names a picture


class NoPictures(UserError):
    """The file is no table of pictures, or cannot be read far enough to tell."""

    def __init__(self, message: str, path: Path | None = None) -> None:
        super().__init__(message)
        self.path = path


def bare(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def find_column(headings: Sequence[str], wanted: Column) -> int | None:
    """By its heading, or else by its number."""
    for spelling in (str, bare):
        if spelling(str(wanted)) in (known := list(map(spelling, headings))) and spelling(str(wanted)):
            return known.index(spelling(str(wanted)))
    return int(wanted) - 1 if str(wanted).isdecimal() and 1 <= int(wanted) <= len(headings) else None


@dataclass(eq=False, repr=False)
class Table:
    path: Path
    title: str  # of its sheet, in a workbook with several
    headings: list[str]  # empty ones if it has no header
    lines: list[int]
    columns: list[Sequence[str]]
    file: int  # the column that names the pictures
    finder: Finder
    strays: set[int] = field(default_factory=set)  # lines in which `files` found not even a file's name

    def __str__(self) -> str:
        return f"{self.path}, sheet {self.title}" if self.title else str(self.path)

    def heading(self, column: int) -> str:
        """What a user can call the column."""
        heading = self.headings[column]
        return heading if heading and self.headings.count(heading) == 1 else str(column + 1)

    def no_column(self, wanted: Column) -> UserError:
        known = some([self.heading(column) for column in range(len(self.headings))], 12)
        return UserError(f"{self} has no column {wanted!r}. It has: {known}.")

    @property
    def is_submission(self) -> bool:
        """A competition's form for the answers, whose labels are placeholders."""
        return "submission" in self.path.stem.lower()

    @property
    def holds_answers(self) -> bool:
        """A model's, as `resnet predict` writes them, or a form for them. They are no labels."""
        return self.is_submission or {"label", "probability", "unsure"} <= set(self.headings)

    @cached_property
    def _direct(self) -> list[str | None]:
        return [self.finder.direct(cell, self.path) for cell in self.columns[self.file]]

    @cached_property
    def _places(self) -> list[Sequence[str]]:
        """The columns that name each picture's folder."""
        others = (cells for c, cells in enumerate(self.columns) if c != self.file and not counts_rows(cells))
        return [cells for cells in others if set(map(key, set(cells))) <= self.finder.folder_names]

    @cached_property
    def split_id(self) -> int | None:
        """The split that its sheet, its file or a folder above it is named after."""
        folders = self.path.parent.relative_to(self.finder.root).parts
        split_ids = (split_of(self.title), split_of(self.path.stem), *map(plain_split, reversed(folders)))
        return (
            TEST
            if self.is_submission
            else next((split_id for split_id in split_ids if split_id is not None), None)
        )

    def files(self, labels: Sequence[str] = (), split_ids: Sequence[int | None] = ()) -> list[str]:
        """A file that is not found keeps its path, and is reported with the unreadable ones."""
        files, folder = [], self.path.parent.name if self.path.parent != self.finder.root else None
        rows = list(zip_longest(self.lines, self.columns[self.file], self._direct, labels, split_ids))

        def whereabouts(row: int) -> list[Hint]:
            *_, label, split_id = rows[row]
            return [
                self.split_id if split_id is None else split_id,
                folder,
                label,
                *(c[row] for c in self._places),
            ]

        binding = self._binding(whereabouts) if None in self._direct else []
        for row, (line, cell, direct, label, split_id) in enumerate(rows):
            if not cell:
                raise UserError(f"Line {line} of {self} names no file.")
            if self.path.suffix.lower() in TEXTS and "\n" in cell + (label or ""):
                raise UserError(f"Line {line} of {self} opens a quote that does not close on that line.")
            hints = (folder, split_id, label, self.path.stem, self.split_id)
            matches = (
                [direct] if direct else self.finder.search(cell, (*(c[row] for c in self._places), *hints))
            )
            if not matches and not has_suffix(cell):
                self.strays.add(line)
            for kind in binding * (not direct):  # a lost `train/5.png` is not `test/5.png`
                matches = [m for m in matches if not self.finder.lies_outside(m, whereabouts(row)[kind])]
            if len(matches) > 1:
                raise UserError(
                    f"Line {line} of {self}: {cell!r} could be {some(matches[:2])}. "
                    "Give its full path, or name the table after its folder."
                )
            files.append(matches[0] if matches else self.finder.path(cell, self.path))
        if self.split_id == TRAIN and not any(split_ids) and not any(self._direct):
            self._refuse_test_pictures()
        return files

    def _binding(self, whereabouts: Callable[[int], list[Hint]]) -> list[int]:
        """Which of a row's whereabouts the table needs to tell namesakes apart. Those hold for every row."""
        rows, cells = sampled(range(len(self.lines))), self.columns[self.file]
        told = [[self.finder.tells_apart(cells[row], hint) for hint in whereabouts(row)] for row in rows]
        return [kind for kind, uses in enumerate(zip(*told, strict=True)) if sum(uses) >= OFTEN * len(rows)]

    def _refuse_test_pictures(self) -> None:
        """They may have the names of training pictures that are still packed."""
        found = [file for cell in sampled(self.columns[self.file]) for file in self.finder.search(cell)]
        below = [Path(os.path.relpath(file, self.path.parent)).parts[:-1] for file in found]
        if found and all({TEST} == set(map(plain_split, folders)) - {None} for folders in below):
            raise UserError(
                f"{self} is for training, but only test pictures have its names, such as {found[0]}.\n"
                "Put the training pictures beside it. If it does mean these, rename it."
            )


def read_tables(path: Path, finder: Finder, file_column: Column | None = None) -> list[Table]:
    """The tables in a file that name pictures. Only a workbook can have several."""
    try:
        sheets = read_sheets(path)
    except UserError as error:
        raise NoPictures(str(error), path) from error
    except OSError as error:
        raise NoPictures(f"Cannot read {path}: {error.strerror}.", path) from error

    def by_path(cell: str) -> object:
        return has_suffix(cell) and finder.direct(cell, path)

    def by_name(cell: str) -> object:
        return (
            by_path(cell)
            or finder.search(cell)
            or ("/" in cell and "." not in cell and finder.direct(cell, path))
        )

    tables = []
    for ways in sheets:
        for names in (by_path, by_name):  # the second has to list the folders
            sheet, found = max(((way, _named(way.sample, names)) for way in ways), key=_plausibility)
            if any(found) and (names is by_name or 2 * max(map(len, found)) >= len(sheet.sample) - 1):
                tables.append(
                    _table(path, sheet, found, finder, by_name if file_column else names, file_column)
                )
                break
    if not tables:
        rows = [cells for ways in sheets for cells in ways[0].sample]
        example = next((cell for cells in rows for cell in cells if has_suffix(cell)), None)
        seen = (
            f"such as {example!r}"
            if example
            else f"which starts with {','.join(rows[0] if rows else [])[:60]!r}"
        )
        raise NoPictures(
            f"No picture in or below {finder.root} is named in {path}, {seen}. "
            "Give a folder that holds both the table and its pictures.",
            path,
        )
    return tables


def _named(rows: list[list[str]], names: Names) -> list[set[str]]:
    """For each column, its different cells that name pictures."""
    return [set(filter(names, set(column) - {""})) for column in zip_longest(*rows, fillvalue="")]


def _plausibility(way: tuple[Sheet, list[set[str]]]) -> tuple[object, ...]:
    """The right delimiter finds the most pictures, and leaves nothing else in their cells."""
    sheet, found = way
    best = max(found, key=len, default=set())
    return len(best), len(found) > 1 and sheet.delimiter != " ", -sum(map(len, best))


def _table(
    path: Path, sheet: Sheet, found: list[set[str]], finder: Finder, names: Names, wanted: Column | None
) -> Table:
    # A number or a word may be a picture's name by chance. One with an extension is not.
    most = max(map(len, found))
    explicit = [c for c, cells in enumerate(found) if 2 * sum(map(has_suffix, cells)) >= most]
    most = max(len(found[column]) for column in explicit or range(len(found)))
    rivals = [column for column in explicit or range(len(found)) if len(found[column]) >= NEARLY_ALL * most]

    rows = list(sheet.rows())
    header = _header(rows, rivals[0], has_suffix if explicit else names)
    body = [row for row in rows if not header or (row[0] > header[0] and row[1] != header[1])]
    width = len(header[1] if header else body[0][1])
    if header and _lacks_first_heading(header, body):
        header, width = (header[0], ["", *header[1]]), width + 1
    for line, cells in body:
        if any(cells[width:]):
            advice = f" Put quotes round text with {sheet.delimiter!r}." * bool(sheet.delimiter.strip(" "))
            raise UserError(f"Line {line} of {path} has too many cells.{advice}")
    padded = (cells[:width] + [""] * (width - len(cells)) for _, cells in body)
    columns: list[Sequence[str]] = list(zip(*padded, strict=True))
    headings = header[1] if header else [""] * width
    table = Table(path, sheet.title, headings, [line for line, _ in body], columns, rivals[0], finder)
    table.file = _chosen(table, wanted, names) if wanted else _likeliest(table, rivals)
    return table


def _lacks_first_heading(header: Row, body: list[Row]) -> bool:
    """R gives none to its rows' numbers or names, and nor do long lists of attributes."""
    longer = all(len(cells) == len(header[1]) + 1 for _, cells in body)
    first, *rest = body[0][1]
    named = has_suffix(first) and holds_numbers(rest) and bare(header[1][0]) not in FILE_HEADINGS
    return longer and (named or counts_rows([cells[0] for _, cells in body]))


def _header(rows: list[Row], column: int, names: Names) -> Row | None:
    """The row with the headings: above the first picture, below any title, and unlike the data."""
    first = next((n for n, (_, cells) in enumerate(rows) if any(map(names, cells[column : column + 1]))), 0)
    data = [cells for _, cells in sampled(rows[first:])]

    def known(cells: list[str]) -> int:
        return sum(bare(cell) in (*FILE_HEADINGS, *LABEL_HEADINGS) for cell in cells)

    def is_data(cells: list[str]) -> bool:  # whose picture is missing
        return names is not has_suffix and any(
            a == b != "" for row in data for a, b in zip(cells, row, strict=False)
        )

    least = min(2, sum(map(bool, rows[first][1])))
    above = [row for row in rows[: min(first, TOP)] if sum(map(bool, row[1])) >= least]
    above = [row for row in above if known(row[1]) or not is_data(row[1])]
    return max(
        above, key=lambda row: (known(row[1]), row[0] if names is has_suffix else -row[0]), default=None
    )


def _chosen(table: Table, wanted: Column, names: Names) -> int:
    column = find_column(table.headings, wanted)
    if column is None:
        raise table.no_column(wanted)
    if not any(map(names, sampled(table.columns[column]))):
        example = table.columns[column][0]
        raise UserError(f"The column {wanted!r} of {table} names no pictures. It starts with {example!r}.")
    return column


def _likeliest(table: Table, rivals: list[int]) -> int:
    """Of columns that name as many pictures, a usual heading is the likeliest, and a row number least so."""

    def rank(column: int) -> tuple[bool, int]:
        heading = bare(table.headings[column])
        return counts_rows(table.columns[column]), (*FILE_HEADINGS, heading).index(heading)

    def meaning(column: int) -> list[list[str]]:
        return [table.finder.search(cell) for cell in sampled(table.columns[column])]

    best = min(map(rank, rivals))
    first, *others = (column for column in rivals if rank(column) == best)
    if any(meaning(other) != meaning(first) for other in others):
        ways = (
            f"--file-column {quoted(table.heading(c))}: {table.columns[c][0]}, ..." for c in (first, *others)
        )
        raise several_readings(f"More than one column of {table} names pictures.", ways)
    return first


def counts_rows(cells: Sequence[str]) -> bool:
    numbers = len(cells) > 2 and all(cell.isdecimal() and len(cell) < 10 for cell in cells)
    return numbers and int(cells[0]) <= 1 and all(int(b) == int(a) + 1 for a, b in pairwise(cells))


def quoted(heading: str) -> str:
    return heading if re.fullmatch(r"[\w.-]+", heading) else f'"{heading}"'
