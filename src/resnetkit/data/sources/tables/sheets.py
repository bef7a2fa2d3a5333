"""From a table's file to rows of text: CSV and its kin, lists, JSON, Parquet and workbooks."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from resnetkit.data.sources import walking
from resnetkit.data.sources.walking import has_suffix
from resnetkit.support.errors import UserError

TEXTS, RECORDS = (".csv", ".tsv", ".txt", ".lst"), (".jsonl", ".ndjson", ".json")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (*TEXTS, *RECORDS, *WORKBOOKS)
DELIMITERS = ",;\t|"
MAX_BYTES = 2**30
TOP, SPREAD = 60, 400  # rows that evidence is taken from: the first, and some from all over
PATH_FIRST = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, walking.SUFFIXES))}))\s+(.*)", re.IGNORECASE)

Row = tuple[int, list[str]]  # with the number of its line


@dataclass(frozen=True)
class Sheet:
    """One way to cut a file into cells. Empty rows and comments are gone."""

    sample: list[list[str]]
    rows: Callable[[], Iterable[Row]]
    delimiter: str = ""
    title: str = ""  # of a sheet in a workbook that has several


def read_sheets(path: Path) -> list[list[Sheet]]:
    """For each table in the file, the ways in which it may be meant."""
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is past the limit of 1 GiB for a table.")
    suffix = path.suffix.lower()
    if suffix in WORKBOOKS:
        return [[sheet] for sheet in _workbook(path)]
    if suffix == ".parquet":
        return [[_of_records(_parquet(path))]]
    text = read_text(path)
    if suffix in RECORDS:
        return [[_of_records(_json(path, text))]]
    start = "\n".join(sampled(text.split("\n")))
    cutters = {delimiter: partial(_delimited, path, delimiter) for delimiter in DELIMITERS}
    ways = [(d, cut) for d, cut in cutters.items() if d in start or d == ","]
    ways += [(" ", partial(_spaced, split)) for split in (_after_path, str.split)]
    ways += [(" ", partial(_delimited, path, " "))] * ('"' in start)  # as R writes
    return [[Sheet([cells for _, cells in cut(start)], partial(cut, text), d) for d, cut in ways]]


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 with its mark. An older code page could only be guessed, and names with it."""
    from charset_normalizer import from_bytes

    found = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16"], threshold=float("inf")).best()
    if found is None:
        raise UserError(f"{path} is not UTF-8 or UTF-16 text. Save it as CSV UTF-8.")
    return io.StringIO(str(found), newline=None).read()


def sampled[Item](items: Sequence[Item]) -> list[Item]:
    return [*items[:TOP], *items[TOP :: len(items) // SPREAD + 1]]


def holds_numbers(cells: Iterable[str]) -> bool:
    return all(re.fullmatch(r"-?[\d.]+", cell) for cell in cells)


def _kept(rows: Iterable[Row]) -> Iterator[Row]:
    for line, cells in rows:
        is_comment = cells and cells[0].startswith("#") and not any(cells[1:])
        if any(cells) and not (is_comment and not has_suffix(cells[0])):
            yield line, cells


def _delimited(path: Path, delimiter: str, text: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield from _kept([(line, [cell.strip() for cell in cells])])
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"Line {line} of {path} cannot be read: {error}.") from error


def _spaced(split: Callable[[str], list[str]], text: str) -> Iterator[Row]:
    """A list with spaces between its cells. If the rows differ in length, the last cell has spaces in it."""
    lines = enumerate(map(str.strip, text.split("\n")), 1)
    rows = list(_kept((number, split(line)) for number, line in lines if not line.startswith("# ")))
    widths = [len(cells) for _, cells in rows if len(cells) > 1]
    is_numeric = len(widths) > 1 and holds_numbers(rows[-1][1][1:])  # then a header may be shorter
    last = min(widths[is_numeric:], default=1) - 1
    return ((line, [*cells[:last], " ".join(cells[last:])][: len(cells)]) for line, cells in rows)


def _after_path(line: str) -> list[str]:
    found = PATH_FIRST.fullmatch(line)
    return [found[1], *found[2].split()] if found else line.split()


def _json(path: Path, text: str) -> list[Any]:
    """The records of JSON Lines, of a list, or of an object."""
    line = ""
    try:
        if path.suffix.lower() != ".json":
            return [json.loads(line := one) for one in text.split("\n") if one.strip()]
        whole = json.loads(text)
    except (ValueError, RecursionError) as error:
        number = text.split("\n").index(line) + 1 if line else getattr(error, "lineno", 1)
        cause = getattr(error, "msg", "it is too large or too deeply nested")
        raise UserError(f"Line {number} of {path} is not valid JSON: {cause}.") from error
    return _of_object(whole) if isinstance(whole, dict) else whole if isinstance(whole, list) else []


def _of_object(whole: dict[str, Any]) -> list[Any]:
    """One list of records, a table by columns or by rows, each file's label, or each label's files."""
    values = list(whole.values())
    if lists := [one for one in values if isinstance(one, list) and one and isinstance(one[0], dict | list)]:
        headings = [whole["columns"]] if "columns" in whole and isinstance(lists[0][0], list) else []
        return [*headings, *lists[0]] if len(lists) == 1 else []
    if values and all(isinstance(value, dict) for value in values):
        if len(values[0]) > len(values):  # a table has more rows than columns
            whole = {row: {name: cells.get(row) for name, cells in whole.items()} for row in values[0]}
        return [{"index": row} | record for row, record in whole.items()]
    pairs = [
        [key, item]
        for key, value in whole.items()
        for item in (value if isinstance(value, list) else [value])
    ]
    lists_files = any(has_suffix(str(item)) for _, item in pairs) or not any(map(has_suffix, whole))
    return pairs if lists_files else [list(item) for item in whole.items()]


def _of_records(items: list[Any]) -> Sheet:
    records = [
        item if isinstance(item, dict) else dict(enumerate(item if isinstance(item, list) else [item], 1))
        for item in items
    ]
    keys = list(dict.fromkeys(key for record in sampled(records) for key in record))
    header = [keys] if any(isinstance(key, str) for key in keys) else []
    return _of_values([*header, *([record.get(key) for key in keys] for record in records)], 1 - len(header))


def _parquet(path: Path) -> list[Any]:
    import pyarrow.parquet

    try:
        return pyarrow.parquet.read_table(path).to_pylist()
    except pyarrow.ArrowException as error:
        raise UserError(f"Cannot read {path}: it is cut off or damaged, or is not Parquet.") from error


def _workbook(path: Path) -> list[Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheet = partial(book.get_sheet_by_name, load_merged_cells=False)
            sheets = {name: sheet(name).to_python(False) for name in book.sheet_names}
    except CalamineError as error:
        raise UserError(f"Cannot read the workbook {path}: {error}.") from error
    return [_of_values(values, 1, name * (len(sheets) > 1)) for name, values in sheets.items()]


def _of_values(values: Iterable[Iterable[Any]], first_line: int, title: str = "") -> Sheet:
    rows = list(_kept(enumerate(([cell_text(value) for value in row] for row in values), first_line)))
    return Sheet([cells for _, cells in sampled(rows)], lambda: rows, title=title)


def cell_text(value: Any) -> str:
    if isinstance(value, list):
        items = [cell_text(item) for item in value if not isinstance(item, list | dict)]
        return items[0] if len(items) == 1 else repr(items)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None or isinstance(value, dict) else str(value).strip()
