"""What the other columns of a table say: the label, the split and the group of each picture."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

from resnetkit.data.sources.cells import NO_LABEL, NUMBER, Label, cleaned, is_missing, numbers, truth
from resnetkit.data.sources.folders.classes import NEARLY_ALL
from resnetkit.data.sources.listing import TEST, TRAIN, split_of, words
from resnetkit.data.sources.options import NO_OPTIONS, DataOptions
from resnetkit.data.sources.tables.finder import key
from resnetkit.data.sources.tables.table import LABEL_HEADINGS, Table, bare, counts_rows, find_column, quoted
from resnetkit.data.sources.walking import has_suffix
from resnetkit.support.errors import UserError
from resnetkit.support.text import counted, some

SPLIT_HEADINGS = ("split", "subset", "set", "dataset", "partition")
NO_LABELS = ("fold", "kfold", "width", "height", "channels", "xmin", "xmax", "ymin", "ymax")
FEW_ROWS = 20  # Among so few rows, each class may well occur once.
GROUP_HEADINGS = ("group", "groupid")
ID_WORDS = {"id", "index", "unnamed", "no", "nr", "key"}


@dataclass(frozen=True)
class Labels:
    """One way to label a table's rows, by one column or by several."""

    headings: tuple[str, ...]
    cells: Sequence[Label]
    sure: bool = False  # It is no guess from what the cells look like.

    def __str__(self) -> str:
        return f"the column{'s' * (len(self.headings) > 1)} {some(list(self.headings))}"

    @cached_property
    def classes(self) -> list[str]:
        """The different cells of one column, or the headings of several."""
        cells: Any = self.cells
        return list(self.headings if len(self.headings) > 1 else dict.fromkeys(filter(None, cleaned(cells))))

    @property
    def repeat(self) -> bool:
        """As classes do, and as ids, dates and measurements do not."""
        return 1 < len(self.classes) <= max(len(self.cells) / 2, min(len(self.cells) - 1, 5))

    @cached_property
    def are_amounts(self) -> bool:
        """Whether they are numbers, apart from a few slips, and no ids."""
        is_id = ID_WORDS & set(words(self.headings[0])) or counts_rows(self.classes)
        return len(numbers(self.classes)) >= max(2, NEARLY_ALL * len(self.classes) - 1) and not is_id

    def only_number(self, other: Labels) -> bool:
        """Whether these are only numbers for the classes that `other` names."""
        if not all(map(str.isdecimal, self.classes)) or all(map(NUMBER.fullmatch, other.classes)):
            return False
        return len(self.classes) == len(other.classes) == len(set(zip(self.cells, other.cells, strict=True)))

    @property
    def way(self) -> str:
        options = " ".join(f"--label-column {quoted(heading)}" for heading in self.headings[:3])
        if len(self.headings) > 1:
            return f"{options}{' ...' * (len(self.headings) > 3)}: {len(self.headings)} columns of 0 and 1"
        values = counted(len(self.classes), *(["number"] if self.are_amounts else ["class", "classes"]))
        return f"{options}: {values} ({some(self.classes, 3)})"


class Roles:
    """The roles of a table's columns, as the user's `options` or else the evidence give them."""

    def __init__(self, table: Table, options: DataOptions = NO_OPTIONS) -> None:
        self.table, self.options = table, options
        self._bare = [bare(heading) for heading in table.headings]
        self._free = [column for column in range(len(table.columns)) if column != table.file]
        found = [find_column(table.headings, wanted) for wanted in options.label_columns]
        if table.file in found:
            raise UserError(
                f"The column {table.heading(table.file)!r} of {table} names the pictures, so it is no label."
            )
        self.absent = [
            wanted for wanted, column in zip(options.label_columns, found, strict=True) if column is None
        ]
        self._label = [column for column in found or [self._headed(LABEL_HEADINGS)] if column is not None]
        self._free = [column for column in self._free if column not in self._label]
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
        is_flag = words(heading)[:1] == ["is"] or (self._label and len(words(heading)) == 1)
        return split_of(heading) if is_flag and self._is_binary(column) else None

    def _is_binary(self, column: int) -> bool:
        return all(truth(cell) is not None for cell in set(self.table.columns[column]))

    def _is_flag(self, column: int) -> bool:
        cells = {cell.lower() for cell in set(self.table.columns[column]) if not is_missing(cell)}
        if not cells - {""} or None in map(truth, cells):
            return False
        return not {0, -1} <= set(numbers(cells).values())  # Beside 0, -1 means something else.

    @cached_property
    def split_ids(self) -> list[int | None]:
        if self.split is None:
            return [None] * len(self.table.lines)
        cells = self.table.columns[self.split]
        if (flagged := self._flagged_split(self.split)) is not None:
            return [flagged if truth(cell) else TEST if flagged == TRAIN else TRAIN for cell in cells]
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

    def named(self, headings: Sequence[str]) -> Labels | None:
        """The labels that another table has under these headings."""
        found = (find_column(self.table.headings, heading) for heading in headings)
        columns = [column for column in found if column is not None and column != self.table.file]
        return self._labels(columns, True) if len(columns) == len(headings) else None

    def _labels(self, columns: list[int], sure: bool = False) -> Labels:
        headings = tuple(map(self.table.heading, columns))
        cells = [self.table.columns[column] for column in columns]
        if len(columns) == 1:
            return Labels(headings, cells[0], sure)
        if self.options.task == "regression" or not all(map(self._is_flag, columns)):
            return Labels(headings, list(zip(*cells, strict=True)), sure)
        rows = zip(*map(_marks, cells), strict=True)
        return Labels(
            headings, [NO_LABEL if None in row else frozenset(compress(headings, row)) for row in rows], sure
        )

    @cached_property
    def _others(self) -> list[Labels]:
        has_header = any(self.table.headings)
        free = (c for c in self._free if any(self.table.columns[c]) and (self._bare[c] or not has_header))
        return [self._labels([column]) for column in free]

    @property
    def amounts(self) -> list[Labels]:
        """The columns of numbers that are too varied to be classes."""
        return [
            one for one in self._others if one.are_amounts and not one.repeat and len(one.cells) > FEW_ROWS
        ]

    @cached_property
    def candidates(self) -> list[Labels]:
        """What could be the labels: one way if the evidence chooses, and none for a mere list of files."""
        if self.absent:
            return []
        if self._label:
            return [labels for labels in [self._labels(self._label, True)] if labels.classes]
        others = self._others
        if self.options.task == "regression":
            return [labels for labels in others if labels.are_amounts]
        if len(others) == 1 and not (
            bare(others[0].headings[0]) in ("id", "index") and counts_rows(others[0].classes)
        ):
            are_captions = len(others[0].classes) > max(FEW_ROWS, NEARLY_ALL * len(others[0].cells))
            return [] if are_captions and not others[0].are_amounts else others
        repeating = [labels for labels in others if labels.repeat]
        if flags := self._flags():
            repeating = [labels for labels in repeating if labels.headings[0] not in flags.headings]
            is_one_hot = all(len(tags) == 1 for tags in flags.cells if tags != NO_LABEL)
            if is_one_hot or not repeating or self.options.task == "multi-label":
                return [replace(flags, sure=True)]
            repeating.insert(0, flags)
        repeating = [one for one in repeating if not any(one.only_number(other) for other in repeating)]
        if len(repeating) == 1 and not repeating[0].are_amounts:
            return repeating
        worded = [one for one in repeating if {"label", "labels", "class"} & set(words(one.headings[0]))]
        folders = self.table.finder.folder_names if len(repeating) > 1 else set()
        as_folders = [one for one in repeating if set(map(key, one.classes)) <= folders]
        return worded or as_folders or self.amounts + repeating or [one for one in others if one.are_amounts]

    def _flags(self) -> Labels | None:
        """The columns of 0 and 1. Without a header, they are labels only if the table has nothing else."""
        columns = [column for column in self._free if self._is_flag(column)]
        headed = [column for column in columns if self._bare[column] or columns == self._free]
        return self._labels(headed) if len(headed) > 1 else None


def _marks(cells: Sequence[str]) -> list[bool | None]:
    """A column of 0 and 1, with None for what is missing. An empty cell is 0 unless others spell that out."""
    meanings = {cell: truth(cell) for cell in set(cells)}
    if any(cell and meaning is False for cell, meaning in meanings.items()):
        meanings[""] = None
    return [meanings[cell] for cell in cells]
