"""Tables of labels beside answers, which a run writes for a spreadsheet and takes back corrected."""

import csv
import io
import math
import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from resnetkit.data import Dataset, Split
from resnetkit.data.dataset import LEFT_OUT
from resnetkit.data.sources.listing import SPLITS
from resnetkit.data.sources.tables.sheets import read_sheets
from resnetkit.inference import Evaluation
from resnetkit.support.errors import UserError, unknown
from resnetkit.support.files import write_text
from resnetkit.support.progress import Progress
from resnetkit.support.text import as_text, counted

SEPARATOR = ";"  # Between the labels or numbers of one picture.


def write_suspects(path: Path, scored: Iterable[tuple[Split, Evaluation]]) -> int:
    """The pictures whose labels are hard to believe, the least believable first. Returns their number.

    A table that is there already stays, since it may hold the user's corrections.
    """
    if path.exists():
        return 0
    found = [
        (evaluation.metrics.mistake(row).severity, _row(split, evaluation, row, evaluation.split))
        for split, evaluation in scored
        for row in evaluation.metrics.suspects()
    ]
    _write(path, "split", (row for _, row in sorted(found, key=lambda pair: -pair[0])))
    return len(found)


def write_out_of_fold(path: Path, folds: Sequence[tuple[Split, Evaluation]]) -> None:
    numbered = enumerate(folds, start=1)
    _write(
        path, "fold", (_row(*fold, row, number) for number, fold in numbered for row in range(fold[1].total))
    )


def _row(split: Split, evaluation: Evaluation, row: int, place: object) -> list[object]:
    metrics, classes = evaluation.metrics, split.dataset.classes
    label, predicted = (_cell(one[row], classes) for one in (metrics.labels, metrics.predicted))
    name = as_text(split.names[evaluation.indices[row]])
    return [name, label, predicted, place, _id(evaluation.fingerprints[row])]


def _write(path: Path, place: str, rows: Iterable[list[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([["path", "label", "predicted", place, "id"], *rows])
    write_text(path, "\ufeff" + text.getvalue())  # Without the mark, Excel takes UTF-8 for a code page.


def _id(fingerprint: int) -> str:
    """It finds a picture wherever that has moved. The letter keeps a spreadsheet from rounding it."""
    return f"p{fingerprint:016x}"


def _cell(label: np.ndarray, classes: Sequence[str]) -> str:
    if label.ndim == 0:
        return as_text(classes[int(label)])
    if label.dtype == bool:
        return as_text(f"{SEPARATOR} ".join(compress(classes, label)))
    numbers = f"{SEPARATOR} ".join(f"{value:.15g}" for value in label)
    return numbers if len(label) == 1 else as_text(numbers)


def corrected(dataset: Dataset, tables: Sequence[str], progress: Progress) -> Dataset:
    """`dataset` with the labels that these tables give. A picture whose label is emptied is left out.

    Among several labels, an empty cell means none of them.
    """
    if not tables:
        return dataset
    rows: dict[str, list[int]] = {}
    for row in dataset.rows.tolist():
        for key in (_id(dataset.store.fingerprints[row]), as_text(dataset.store.images.names[row])):
            rows.setdefault(key, []).append(row)
    labels, split_ids = dataset.labels.copy(), dataset.split_ids.copy()
    for table in tables:
        for line, cells in _read(Path(table)):
            path, text = cells.get("path", ""), cells.get("label", "")
            if path and path not in rows:  # It may count from the current folder, as `predict` prints it.
                located = as_text(os.path.abspath(path))  # noqa: PTH100 (Links keep their names.)
                path = located if located in rows else path
            found = rows.get(cells.get("id") or path, [])
            try:
                if not found:
                    raise UserError(f"{dataset.name} has no picture like {path or cells.get('id')}.")
                for row in set(found) & {*rows.get(path, ())} or found:  # Exact copies share an id.
                    if not text and dataset.task != "multi-label":
                        split_ids[row] = LEFT_OUT
                    elif text != _cell(labels[row], dataset.classes):
                        labels[row] = _label(text, dataset)
            except UserError as error:
                raise UserError(f"Line {line} of {table}: {error}") from error
    changed = (labels != dataset.labels).reshape(len(labels), -1).any(1)
    in_test = np.count_nonzero(changed & (split_ids == SPLITS.index("test")))
    progress.note(
        f"Corrected {counted(int(changed.sum()), 'label')} ({in_test:,} in the test split), "
        f"and left out {counted(int((split_ids != dataset.split_ids).sum()), 'picture')}."
    )
    return replace(dataset, labels=labels, split_ids=split_ids)


def _read(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row by its headings, with the number of its line."""
    if not path.is_file():
        raise UserError(f"There is no table of corrections at {path}.")
    for sheet in (sheet for ways in read_sheets(path) for sheet in ways):
        rows = iter(sheet.rows())
        for _, cells in rows:
            headings = [cell.lower() for cell in cells]
            if "label" in headings and {"id", "path"} & {*headings}:
                return ((line, dict(zip(headings, row, strict=False))) for line, row in rows)
    raise UserError(f"{path} needs the columns label, and id or path, as a run's suspects.csv has them.")


def _label(text: str, dataset: Dataset) -> Any:
    if dataset.task == "single-label":
        return _class(text, dataset.classes)
    parts = [part.strip() for part in text.removeprefix("'").split(SEPARATOR) if part.strip()]
    if dataset.task == "multi-label":
        return np.isin(np.arange(len(dataset.classes)), [_class(part, dataset.classes) for part in parts])
    numbers = list(map(_number, parts))
    if len(numbers) != len(dataset.classes) or not np.isfinite(numbers).all():
        raise UserError(f"The label must be {counted(len(dataset.classes), 'number')}, not {text!r}.")
    return numbers


def _class(text: str, classes: Sequence[str]) -> int:
    """A spreadsheet may have dropped our apostrophe, or turned the class 007 into 7."""
    text = unicodedata.normalize("NFC", text)
    exact = [index for index, name in enumerate(classes) if text in (name, as_text(name))]
    found = exact or [index for index, name in enumerate(classes) if _number(name) == _number(text)]
    if len(found) != 1:
        raise unknown("class", text, classes)
    return found[0]


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
