"""Tables with a row of grey levels for each picture, as MNIST and its relatives are shared."""

import io
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from resnetkit.data.sources.arrays import from_arrays
from resnetkit.data.sources.cells import NUMBER
from resnetkit.data.sources.listing import Listing, split_of
from resnetkit.data.sources.options import DataOptions
from resnetkit.data.sources.tables.finder import Finder
from resnetkit.data.sources.tables.labelled import Labelled
from resnetkit.data.sources.tables.sheets import read_sheets, read_text
from resnetkit.data.sources.tables.table import LABEL_HEADINGS, Table, find_column
from resnetkit.support.errors import UserError
from resnetkit.support.text import some

FEWEST_PIXELS = 64


def read(path: Path, options: DataOptions) -> Listing | None:
    return from_pixel_tables(path, [path], options) if path.is_file() and holds_pixels(path) else None


def holds_pixels(path: Path) -> bool:
    """Whether its second line, or a cell of it, is a long row of numbers."""
    with path.open(encoding="utf-8", errors="replace") as file:
        _, cells = file.readline(2**22), file.readline(2**22).strip().split(",")
    cells = max(cells, key=len).strip('"').split() if len(cells) < FEWEST_PIXELS else cells
    numbers = sum(NUMBER.fullmatch(cell) is not None for cell in cells)
    return numbers >= max(FEWEST_PIXELS, len(cells) - 1) and not any(
        "." in c and c[-1].isalpha() for c in cells
    )


def from_pixel_tables(name: Path, paths: Sequence[Path], options: DataOptions) -> Listing:
    """One table, or one for each split. A table without labels is left out."""
    options.refuse(name, "label_column")
    if len(paths) == 1 and (listing := _from_cells(paths[0], options)):
        return listing
    parts = {path: part for path in paths if (part := _read(path, options))}
    if not parts:
        raise UserError(
            f"{paths[0]} has rows of numbers, but not a label and the grey levels of a square picture. "
            "Save other pixels as .npz, with the arrays x and y."
        )
    split_ids = {split_of(path.stem) if len(parts) > 1 else None: part for path, part in parts.items()}
    if len(split_ids) < len(parts) or (len(split_ids) > 1 and None in split_ids):
        raise UserError(
            f"{name} holds several tables ({some([path.name for path in parts])}). Give one of them."
        )
    listing = from_arrays(str(name), dict(sorted(split_ids.items())))
    unused = [path.name for path in paths if path not in parts]
    notes = (*listing.notes, *[f"Did not use {some(unused)}, which has no labels."] * bool(unused))
    return replace(
        listing, notes=notes, understood=f"the rows of pixels in {some([path.name for path in parts])}"
    )


def _from_cells(path: Path, options: DataOptions) -> Listing | None:
    """A picture in one cell, with spaces between its grey levels, and a label and a split beside it."""
    sheet = read_sheets(path)[0][0]
    lengths = [len(cell.split()) for cell in sheet.sample[-1]]
    side, column = math.isqrt(max(lengths)), int(np.argmax(lengths))
    if max(lengths) < FEWEST_PIXELS:
        return None
    (_, headings), *rows = sheet.rows()
    try:
        columns: list[Sequence[str]] = list(zip(*(cells for _, cells in rows), strict=True))
        pixels = np.loadtxt(columns[column], np.uint8, ndmin=2).reshape(len(rows), side, side)
    except ValueError as error:
        raise UserError(f"{path} needs a square picture of levels from 0 to 255 in each row.") from error
    table = Table(path, "", headings, [line for line, _ in rows], columns, column, Finder(path.parent))
    labelled = Labelled([table], options)
    labels = labelled.labels()
    return replace(
        from_arrays(str(path), {None: (pixels, np.zeros(len(rows)))}),
        labels=labels.cells,
        headings=labels.headings,
        split_ids=labelled.lead.split_ids,
        numbered=all(map(str.isdecimal, labels.classes)),
        understood=f"the pixels in the column {headings[column]}",
    )


def _read(path: Path, options: DataOptions) -> tuple[np.ndarray, np.ndarray] | None:
    text = read_text(path)
    if len(options.label_columns) > 1:
        raise UserError(f"A table of pixels has one column of labels. For several, save {path} as .npz.")
    first = [cell.strip('" ') for cell in text.partition("\n")[0].split(",")]
    side = math.isqrt(len(first) - 1)
    if side * side != len(first) - 1:
        return None
    has_header = not all(map(NUMBER.fullmatch, first[1:-1])) or first[0].lower() in LABEL_HEADINGS
    has_header |= first[-1].lower() in LABEL_HEADINGS
    headings = first if has_header else [""] * len(first)
    wanted = options.label_columns or (LABEL_HEADINGS if has_header else ["1"])
    label = next((column for one in wanted if (column := find_column(headings, one)) is not None), None)
    if label is None:
        if split_of(path.stem):
            return None
        raise UserError(f"Name the column of {path} that holds the labels with --label-column.")

    def load(columns: int | list[int], kind: type, ndmin: Literal[1, 2]) -> np.ndarray:
        rows = io.StringIO(text)
        return np.loadtxt(
            rows, kind, None, ",", skiprows=int(has_header), usecols=columns, ndmin=ndmin, quotechar='"'
        )

    try:
        pixels = load([column for column in range(len(first)) if column != label], np.float32, 2)
        labels = np.strings.strip(load(label, object, 1).astype(str))
    except ValueError as error:
        raise UserError(f"Cannot read the pixels in {path}: {error}") from error
    if len(set(labels)) == 1 < len(labels) and not (has_header or options.label_column):
        raise UserError(
            f"The first column of {path} is always the same. Name the labels with --label-column."
        )
    if pixels.min() >= 0 and 1 < pixels.max() <= 255:
        pixels = pixels.round().astype(np.uint8)
    return pixels.reshape(-1, side, side), labels.astype(int) if np.strings.isdecimal(
        labels
    ).all() else labels
