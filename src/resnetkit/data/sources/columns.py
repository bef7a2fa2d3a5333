"""What the other columns of a table say: the label, the split and the group of each picture."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from resnetkit.data.sources.finder import has_suffix, key
from resnetkit.data.sources.folders import NEARLY_ALL
from resnetkit.data.sources.listing import TEST, TRAIN, split_of, words
from resnetkit.data.sources.options import Column
from resnetkit.data.sources.tables import LABEL_HEADINGS, Table, bare, counts_rows, find_column, quoted
from resnetkit.support.errors import UserError
from resnetkit.support.text import counted, some

SPLIT_HEADINGS = ("split", "subset", "set", "dataset", "partition")
NO_LABELS = ("fold", "kfold", "width", "height", "channels", "xmin", "xmax", "ymin", "ymax")
FEW_ROWS = 20  # among which each class may well occur once
GROUP_HEADINGS = ("group", "groupid")
TRUTHS = dict.fromkeys(("1", "1.0", "true", "yes"), True) | dict.fromkeys(
    ("0", "0.0", "false", "no", ""), False
)
NUMBER = re.compile(r"([-+]?\d+)(?:[.,]0*|([.,]\d+(?:[eE][-+]?\d+)?))?")
MISSING = {"na", "n/a", "nan", "<na>", "null", "none", "?", "-", "."}  # among numbers. `NA` may be a place
SPREADSHEET_ERROR = re.compile(r"#(N/A|NV|[A-Z/0]+[!?])")
ONE_HOT = "a column for each class"


@dataclass(frozen=True)
class Labels:
    """One way to label a table's rows."""

    heading: str
    cells: Sequence[str]
    sure: bool = False  # it is no guess from what the cells look like

    @cached_property
    def classes(self) -> list[str]:
        return list(dict.fromkeys(filter(None, cleaned(self.cells))))

    @property
    def repeat(self) -> bool:
        """As classes do, and as ids, dates and measurements do not."""
        return 1 < len(self.classes) <= max(len(self.cells) / 2, min(len(self.cells) - 1, 5))

    @property
    def are_measurements(self) -> bool:
        """Numbers with fractions, of which few repeat."""
        numbers = [NUMBER.fullmatch(name) for name in self.classes]
        is_varied = len(numbers) > FEW_ROWS and not self.repeat
        return is_varied and all(numbers) and any(number and number[2] for number in numbers)

    def numbers(self, other: Labels) -> bool:
        """Whether these are only numbers for the classes that `other` names."""
        if not all(map(str.isdecimal, self.classes)) or all(map(NUMBER.fullmatch, other.classes)):
            return False
        return len(self.classes) == len(other.classes) == len(set(zip(self.cells, other.cells, strict=True)))

    @property
    def way(self) -> str:
        classes = counted(len(self.classes), "class", "classes")
        return f"--label-column {quoted(self.heading)}: {classes} ({some(self.classes, 3)})"


def cleaned(labels: Sequence[str]) -> list[str]:
    """Missing labels become empty. Among numbers `NA` is missing too, and `1.0` is `1`."""
    meant = {text: "" if SPREADSHEET_ERROR.fullmatch(text) else text for text in set(labels)}
    numbers = {
        text: NUMBER.fullmatch(text) for text in meant.values() if text and text.lower() not in MISSING
    }
    if numbers and all(numbers.values()):
        meant = {text: n[1] + (n[2] or "") if (n := numbers.get(text)) else "" for text in meant}
    return [meant[text] for text in labels]


class Roles:
    """The roles of a table's columns. `label_column` is what the user named, if anything."""

    def __init__(self, table: Table, label_column: Column | None = None) -> None:
        self.table, self.wanted = table, label_column
        self._bare = [bare(heading) for heading in table.headings]
        self._free = [column for column in range(len(table.columns)) if column != table.file]
        self._label = (
            find_column(table.headings, label_column) if label_column else self._headed(LABEL_HEADINGS)
        )
        if self._label == table.file:
            raise UserError(f"The column {label_column!r} of {table} names the pictures, so it is no label.")
        self._free = [column for column in self._free if column != self._label]
        self._group = self._headed(GROUP_HEADINGS)
        self.split = next((column for column in self._free if self._is_split(column)), None)
        taken = (self._group, self.split)
        self._free = [c for c in self._free if c not in taken and self._bare[c] not in NO_LABELS]

    def _headed(self, headings: Sequence[str]) -> int | None:
        return next((c for heading in headings for c in self._free if self._bare[c] == heading), None)

    def _is_split(self, column: int) -> bool:
        """By its cells: `dataset` may as well name a clinic."""
        values = set(self.table.columns[column]) - {""}
        if self._flagged_split(column) is not None:
            return True
        if self._bare[column] == "split":
            return bool(values)
        if not values or len(values) > 6 or any(map(has_suffix, values)):
            return False
        split_ids = {split_of(value) for value in values}
        return (
            split_ids != {None}
            if self._bare[column] in SPLIT_HEADINGS
            else None not in split_ids and len(split_ids) > 1
        )

    def _flagged_split(self, column: int) -> int | None:
        """The split that `True` stands for under a heading such as `is_valid`."""
        heading = self.table.headings[column]
        is_flag = words(heading)[:1] == ["is"] or (self._label is not None and len(words(heading)) == 1)
        return split_of(heading) if is_flag and self._is_binary(column) else None

    def _is_binary(self, column: int) -> bool:
        return all(cell.lower() in TRUTHS for cell in set(self.table.columns[column]))

    @cached_property
    def split_ids(self) -> list[int | None]:
        if self.split is None:
            return [None] * len(self.table.lines)
        cells = self.table.columns[self.split]
        if (flagged := self._flagged_split(self.split)) is not None:
            return [
                flagged if TRUTHS[cell.lower()] else TEST if flagged == TRAIN else TRAIN for cell in cells
            ]
        split_ids = {cell: split_of(cell) for cell in dict.fromkeys(cells)}
        if strange := next((cell for cell, split_id in split_ids.items() if cell and split_id is None), None):
            line = self.table.lines[cells.index(strange)]
            raise UserError(
                f"Line {line} of {self.table} has the split {strange!r}. Use train, validation or test."
            )
        return [split_ids[cell] for cell in cells]

    @property
    def groups(self) -> Sequence[str]:
        return [""] * len(self.table.lines) if self._group is None else self.table.columns[self._group]

    @property
    def says_more_than_labels(self) -> bool:
        return self.split is not None or self._group is not None

    def named(self, heading: str) -> Labels | None:
        """The labels that another table has under this heading."""
        column = find_column(self.table.headings, heading)
        return None if column in (None, self.table.file) else self._labels(column, True)

    def _labels(self, column: int, sure: bool = False) -> Labels:
        return Labels(self.table.heading(column), self.table.columns[column], sure)

    @cached_property
    def candidates(self) -> list[Labels]:
        """What could be the labels: one way if the evidence chooses, and none for a mere list of files."""
        if self._label is not None or self.wanted:
            found = [] if self._label is None else [self._labels(self._label, True)]
            return [labels for labels in found if labels.classes]
        if one_hot := self._one_hot():
            return [one_hot]
        has_header = any(self.table.headings)
        free = [c for c in self._free if any(self.table.columns[c]) and (self._bare[c] or not has_header)]
        if len(free) == 1 and not (
            self._bare[free[0]] in ("id", "index") and counts_rows(self.table.columns[free[0]])
        ):
            only = self._labels(free[0])
            return [only] * (len(only.classes) <= max(FEW_ROWS, NEARLY_ALL * len(only.cells)))  # no captions
        repeating = [labels for labels in map(self._labels, free) if labels.repeat]
        repeating = [one for one in repeating if not any(one.numbers(other) for other in repeating)]
        if len(repeating) < 2:
            return repeating
        worded = [one for one in repeating if {"label", "labels", "class"} & set(words(one.heading))]
        folders = self.table.finder.folder_names
        return worded or [one for one in repeating if set(map(key, one.classes)) <= folders] or repeating

    def _one_hot(self) -> Labels | None:
        columns = [column for column in self._free if self._bare[column] and self._is_binary(column)]
        if len(columns) < 2:
            return None
        names = [self.table.headings[column] for column in columns]
        rows = zip(*(self.table.columns[column] for column in columns), strict=True)
        marked = [
            [name for name, cell in zip(names, row, strict=True) if TRUTHS[cell.lower()]] for row in rows
        ]
        # Where many rows have no mark, that is a class without a column, and not a missing label.
        if max(map(len, marked)) > 1 or sum(map(len, marked)) < 0.75 * len(marked):
            return None
        return Labels(ONE_HOT, ["".join(marks) for marks in marked], True)
