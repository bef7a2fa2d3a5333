"""From labels as a source has them to a task and its targets.

Labels come as one cell for each picture, as sets of tags, or as a matrix. Each form has a function that
decides the task from the evidence, unless the user has named it, and that stops if the evidence cannot.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from resnetkit.data.sources.cells import (
    NO_LABEL,
    SEPARATORS,
    TRUTHS,
    Label,
    as_list,
    cleaned,
    doubtful_comma,
    is_missing,
    numbers,
    tag_evidence,
    tags_of,
    truth,
)
from resnetkit.data.sources.listing import Listing, class_name, words
from resnetkit.data.sources.options import TaskName
from resnetkit.data.sources.reading import several_readings
from resnetkit.data.sources.walking import natural
from resnetkit.support.errors import UserError
from resnetkit.support.text import some

FEW_VALUES = 20  # Whole numbers with no more values than this are classes.
FEW_PICTURES = 12  # Among fewer, each class may well occur once.
MOST = 0.8  # The share of cells that settles what a column holds.
UNMARKED = 0.02  # The share of one-hot rows without a mark that passes for an oversight.
MOST_LABELS = 25_000  # Every picture has a cell for each.
OR_REGRESSION = " (--task regression takes them as amounts)"
CLASS_WORDS = {"class", "classes", "category", "species", "breed", "id", "code", "type"}
VAGUE_WORDS = {"label", "labels", "target", "y", "fine", "coarse"}


@dataclass(frozen=True)
class Targets:
    """`labels` has a row for each picture that is `known`: int64 (N,), bool (N, L) or float64 (N, K)."""

    task: TaskName
    reason: str
    classes: tuple[str, ...]  # The names of the classes, of the labels, or of the numbers.
    labels: np.ndarray
    known: np.ndarray


def read_targets(listing: Listing, task: TaskName | None = None, outputs: Sequence[str] = ()) -> Targets:
    """The targets for `task`, or for the one that the labels suggest. `outputs` are those of a model."""
    labels: Any = listing.labels
    if isinstance(labels, np.ndarray) and labels.ndim == 2:
        targets = _from_matrix(listing, labels, task)
    elif listing.are_names or all(isinstance(one, str) and as_list(one) is None for one in set(labels)):
        targets = _from_cells(listing, task, outputs)
    else:
        targets = _from_lists(listing, task)
    if not targets.known.any():
        raise UserError(f"{listing.name} holds no labelled pictures.")
    if task:
        return replace(targets, reason="it was asked for")
    count = len(targets.labels)
    classes = len(np.unique(targets.labels)) if targets.task == "single-label" and not outputs else 0
    if count >= FEW_PICTURES and classes >= MOST * count:
        doubt = f"Nearly every picture of {listing.name} has a class of its own ({classes:,} for {count:,})."
        ways = ["--label-column NAME: another column holds the labels"] * bool(listing.headings)
        raise several_readings(doubt, [*ways, "--task single-label: they are classes all the same"])
    return targets


def _from_cells(listing: Listing, task: TaskName | None, outputs: Sequence[str]) -> Targets:
    cells: Any = listing.labels
    counts = Counter(cells)
    present = {cell: count for cell, count in counts.items() if cell and not is_missing(cell)}
    reason = "each picture has one class"
    if task is None and not (listing.are_names or listing.classes):
        task, reason = _task_of_cells(listing, present)
    if task == "regression":
        return _numbers(listing, reason, _parsed(listing, [(cell,) for cell in cells]))
    if task == "multi-label":
        separator = _separator(list(present), outputs)
        tags = {cell: None if is_missing(cell) else tags_of(cell, separator) for cell in counts}
        tags |= {cell: frozenset() for cell in counts if cell.lower() in ("none", "-")}
        # A split whose cells are all empty has not been labelled yet.
        rows = list(zip_longest(cells, listing.split_ids))
        labelled = {split_id for cell, split_id in rows if cell}
        return _tags(
            listing, reason, [tags[cell] if split_id in labelled else None for cell, split_id in rows]
        )
    names = [cell * (cell != NO_LABEL) for cell in cells] if listing.are_names else cleaned(cells)
    return _classes(listing, reason, names)


def _task_of_cells(listing: Listing, counts: dict[str, int]) -> tuple[TaskName, str]:
    """`counts` says how many pictures have each of the different cells."""
    where, examples = _subject(listing), some([repr(cell) for cell in counts], 3)
    values = numbers(counts)
    are_numbers = sum(counts[cell] for cell in values) >= MOST * sum(counts.values()) > 0
    evidence = {tag_evidence(counts, separator) for separator in SEPARATORS}
    # A decimal comma gives parts that recur as tags do, but seldom parts that all stand alone.
    if are_numbers and any("," in cell for cell in values) and len(values) == len(counts):
        if all(tags_of(cell, ",") <= counts.keys() for cell in counts):
            raise _either(
                listing, f"{where} could hold numbers or tags ({examples}).", "regression", "multi-label"
            )
    elif "tags" in evidence:
        return "multi-label", f"{where} gives some pictures several labels"
    elif "either" in evidence:
        raise _either(
            listing, f"{where} could hold tags or names ({examples}).", "multi-label", "single-label"
        )
    if not are_numbers or CLASS_WORDS.intersection(words(" ".join(listing.headings))):
        return "single-label", "each picture has one class"
    return _task_of_numbers(listing, counts, values)


def _task_of_numbers(
    listing: Listing, counts: dict[str, int], values: dict[str, float]
) -> tuple[TaskName, str]:
    where, pictures = _subject(listing), Counter[float]()
    for cell, value in values.items():
        pictures[value] += counts[cell]
    if len(pictures) > 2 and any(value % 1 for value in pictures):
        return "regression", f"{where} holds numbers with fractions"
    span, is_varied = max(pictures) - min(pictures) + 1, 2 * len(pictures) > pictures.total() >= FEW_PICTURES
    if is_varied and span > 2 * pictures.total():
        return "regression", f"{where} holds numbers that lie far apart and seldom repeat"
    if len(pictures) <= FEW_VALUES and not is_varied:
        return "single-label", f"{where} has only {len(pictures)} values{OR_REGRESSION}"
    # Class numbers leave no gaps, or else each has its pictures. Measurements thin out towards their ends.
    may_be_classes = VAGUE_WORDS.issuperset(words(" ".join(listing.headings))) and "." not in "".join(values)
    if may_be_classes and (span == len(pictures) or min(pictures.values()) > 2):
        return "single-label", f"{where} numbers the classes{OR_REGRESSION}"
    doubt = f"{where} has {len(pictures):,} different whole numbers for {pictures.total():,} pictures."
    raise _either(listing, doubt, "regression", "single-label")


def _separator(cells: list[str], outputs: Sequence[str]) -> str | None:
    """What parts these cells into tags. None if each is one tag."""
    found = [s for s in SEPARATORS if any(s in cell for cell in cells)]
    if outputs:
        known = set(outputs)
        return max([None, *found], key=lambda s: sum(len(tags_of(cell, s) & known) for cell in cells))
    likeliest = [s for s in found if tag_evidence(cells, s) == "tags"]
    return next(iter(likeliest or [s for s in found if s != " " or tag_evidence(cells, s) != "names"]), None)


def _from_lists(listing: Listing, task: TaskName | None) -> Targets:
    """Lists hold tags, unless they are the rows of a matrix."""
    lists = {label: _items(label) for label in set(listing.labels)}
    rows = [lists[label] for label in listing.labels]
    present = [row for row in lists.values() if row is not None]
    items, width = {item for row in present for item in row}, max(map(len, present), default=0)
    is_grid = width > 1 and all(isinstance(row, tuple) and len(row) == width for row in present)
    are_values = (numbers(items) or None not in map(truth, items)) and not items <= set(listing.classes)
    if is_grid and (are_values or len(listing.headings) > 1):
        may_be_tags = len(listing.headings) < 2 and all(map(str.isdecimal, items)) and not items <= {"0", "1"}
        if may_be_tags and task is None and all(len(set(row)) == width for row in present):
            doubt = f"{_subject(listing)} has lists of {width} whole numbers."
            raise _either(listing, doubt, "multi-label", "regression")
        if not (may_be_tags and task == "multi-label"):
            return _from_matrix(listing, _parsed(listing, [tuple(row or [""] * width) for row in rows]), task)
    if task == "regression":
        raise UserError(f"Regression needs as many numbers for each picture, and {listing.name} has tags.")
    return _from_tags(listing, [None if row is None else frozenset(row) - {""} for row in rows], task)


def _items(label: Label) -> Collection[str] | None:
    """None if it is missing. Among lists, a cell that holds none is a list of one."""
    if not isinstance(label, str):
        return label
    if (items := as_list(label)) is not None:
        return items
    return (label,) if label and not is_missing(label) else None


def _from_matrix(listing: Listing, matrix: np.ndarray, task: TaskName | None) -> Targets:
    known = np.isfinite(matrix).all(axis=1)
    are_flags = any(np.isin(matrix[known], (no, 1)).all() for no in (0, -1))
    if task == "regression" or (task is None and not are_flags):
        return _numbers(listing, f"each picture has {matrix.shape[1]} numbers", matrix)
    if not are_flags:
        raise UserError(f"Several columns of labels must hold 0 or 1, and those of {listing.name} do not.")
    names = _column_names(listing, matrix.shape[1]) or [str(column) for column in range(matrix.shape[1])]
    marks = (frozenset(names[column] for column in np.flatnonzero(row == 1).tolist()) for row in matrix)
    tags = [row if is_known else None for row, is_known in zip(marks, known, strict=True)]
    return _from_tags(replace(listing, classes=names), tags, task)


def _from_tags(listing: Listing, tags: list[frozenset[str] | None], task: TaskName | None) -> Targets:
    """Sets of tags are classes if no picture has two, as with one-hot rows."""
    lengths = Counter(len(row) for row in tags if row is not None)
    has_several = max(lengths, default=0) > 1
    if task == "multi-label" or (task is None and has_several):
        return _tags(listing, "some pictures have several labels", tags)
    if has_several:
        raise UserError(f"Some pictures of {listing.name} have several labels, so the task is multi-label.")
    if task is None and lengths[0] > UNMARKED * lengths.total():
        doubt = f"No picture has two labels, and {lengths[0]:,} have none."
        raise _either(listing, doubt, "multi-label", "single-label")
    return _classes(listing, "each picture has one class", [min(row) if row else "" for row in tags])


def _classes(listing: Listing, reason: str, cells: Sequence[str]) -> Targets:
    present = set(cells)
    if listing.numbered and present != {"-1", "1"} and not any(cell[:1] == "-" for cell in present - {"-1"}):
        cells = ["" if cell == "-1" else cell for cell in cells]
    classes, place = _names(listing, set(cells) - {""})
    labels = np.array([place[cell] for cell in cells if cell], np.int64)
    return Targets("single-label", reason, classes, labels, np.fromiter(map(bool, cells), bool))


def _tags(listing: Listing, reason: str, tags: list[frozenset[str] | None]) -> Targets:
    present = [row for row in tags if row is not None]
    classes, place = _names(listing, set().union(*set(present)))
    if len(classes) > MOST_LABELS:
        raise UserError(
            f"{listing.name} has {len(classes):,} different labels, and the limit is {MOST_LABELS:,}."
        )
    labels = np.zeros((len(present), len(classes)), bool)
    for marks, row in zip(labels, present, strict=True):
        marks[[place[tag] for tag in row]] = True
    return Targets("multi-label", reason, classes, labels, np.array([row is not None for row in tags], bool))


def _names(listing: Listing, texts: set[str]) -> tuple[tuple[str, ...], dict[str, int]]:
    """The classes, in the source's order if it has one, and the place of each of `texts` among them."""
    stated = list(map(class_name, listing.classes))
    classes = (*stated, *sorted(set(map(class_name, texts)).difference(stated), key=natural))
    place = {name: index for index, name in enumerate(classes)}
    return classes, {text: place[class_name(text)] for text in texts}


def _numbers(listing: Listing, reason: str, matrix: np.ndarray) -> Targets:
    known, width = np.isfinite(matrix).all(axis=1), matrix.shape[1]
    if len(matrix) and not known.any():
        raise UserError(
            f"Regression needs numbers, and {listing.name} has labels such as {listing.labels[0]!r}."
        )
    stem = listing.headings[0] if listing.headings else "value"
    names = _column_names(listing, width) or [f"{stem} {n + 1}" if width > 1 else stem for n in range(width)]
    return Targets("regression", reason, tuple(names), matrix[known].astype(np.float64), known)


def _parsed(listing: Listing, rows: list[tuple[str, ...]]) -> np.ndarray:
    """The rows as float64, with NaN for what is no number."""
    columns = []
    for cells in zip(*rows, strict=True):
        texts = set(cells)
        if cell := doubtful_comma(texts):
            raise UserError(
                f"In {listing.name}, the comma of {cell!r} could mark thousands or decimals. "
                "Save the numbers with a decimal point and no commas."
            )
        are_words = all(text.lower() in TRUTHS or is_missing(text) for text in texts)
        values = {text: TRUTHS.get(text.lower()) for text in texts if text} if are_words else numbers(texts)
        columns.append(list(map(values.get, cells)))
    return np.array(columns, np.float64).T


def _column_names(listing: Listing, width: int) -> Sequence[str]:
    return next((names for names in (listing.headings, listing.classes) if len(names) == width), ())


def _subject(listing: Listing) -> str:
    return f"the column {listing.headings[0]}" if listing.headings else "the label"


def _either(listing: Listing, doubt: str, *tasks: TaskName) -> UserError:
    meanings = {
        "single-label": "one class for each picture; those without are left out",
        "multi-label": "any number of labels for each picture",
        "regression": "amounts to estimate",
    }
    doubt = f"In {listing.name}, {doubt[0].lower()}{doubt[1:]}"
    return several_readings(doubt, (f"--task {task}: {meanings[task]}" for task in tasks))
