"""Labels from one table, or from several that each name a part of the pictures."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from resnetkit.data.sources.cells import NO_LABEL, Label, cleaned
from resnetkit.data.sources.folders.classes import plain_split
from resnetkit.data.sources.listing import TEST, TRAIN
from resnetkit.data.sources.options import NO_OPTIONS, DataOptions
from resnetkit.data.sources.reading import Reading, several_readings
from resnetkit.data.sources.tables.columns import Labels, Roles
from resnetkit.data.sources.tables.table import Table
from resnetkit.support.errors import UserError
from resnetkit.support.text import counted, some

PLACEHOLDERS = 5  # a test table that gives this many pictures one and the same label has none
SLIPS = 2  # So many pictures with two rows are mistakes in any table.
FAR_LARGER = 10  # A table for a tenth of the pictures of another holds remarks or results.


class Labelled:
    """The tables that could label pictures. The `lead` is the one whose columns the others follow."""

    def __init__(self, tables: Sequence[Table], options: DataOptions = NO_OPTIONS) -> None:
        self.all = [Roles(table, options) for table in tables]
        usable = [roles for roles in self.all if roles.candidates]
        usable = [
            roles for roles in usable if not (roles.table.finder.has_tree and roles.table.holds_answers)
        ]
        if (
            any(roles.table.split_id == TRAIN for roles in usable)
            and len({r.table.split_id for r in usable}) > 1
        ):
            usable = [roles for roles in usable if roles.table.split_id is not None]
        self.usable = sorted(
            usable, key=lambda roles: (roles.table.split_id or TRAIN, -len(roles.table.lines))
        )

    @property
    def lead(self) -> Roles:
        return self.usable[0]

    @property
    def has_classes(self) -> bool:
        """Whether a column is labels by its heading or repeats as classes do. Sizes and dates do neither."""
        return bool(self.usable) and any(labels.sure or labels.repeat for labels in self.candidates())

    def _why_not(self) -> UserError:
        roles = max(self.all, key=lambda roles: (not roles.table.holds_answers, len(roles.table.columns)))
        if roles.absent:
            return roles.table.no_column(roles.absent[0])
        columns = some([roles.table.heading(column) for column in range(len(roles.table.columns))], 12)
        return UserError(
            f"{roles.table} names pictures, but no column holds labels ({columns}). "
            "Name one with --label-column."
        )

    def candidates(self) -> list[Labels]:
        """The lead's. What a table of test pictures withholds is what there is to predict."""
        found = self.lead.candidates
        for roles in self.all:
            if roles.table.split_id == TEST and not roles.table.is_submission and any(roles.table.headings):
                found = [labels for labels in found if not roles.named(labels.headings)] or found
        return found

    def reading(self) -> Reading:
        return self.reading_by(self.labels())

    def labels(self) -> Labels:
        if not self.usable:
            raise self._why_not()
        [labels, *others] = self.candidates()
        if others:
            doubt = f"More than one column of {self.lead.table} could be the label."
            raise several_readings(doubt, (one.way for one in (labels, *others)))
        return labels

    def reading_by(self, lead: Labels) -> Reading:
        chosen = {roles: lead if roles is self.lead else _following(roles, lead) for roles in self.usable}
        parts = _without_repeats({r: _part(r, labels) for r, labels in chosen.items() if labels})
        tables = [roles.table for roles in parts]
        names = [table.title or str(table.path.relative_to(table.finder.root)) for table in tables]
        headings = next(iter(parts.values())).headings
        origin = f"{chosen[next(iter(parts))]} of {some(names, 3)}"
        whole = Reading(origin, [], [], [], tables=[table.path for table in tables], headings=headings)
        for roles, part in parts.items():
            split_id = roles.table.split_id if len(parts) > 1 else None
            whole.files += part.files
            whole.labels += part.labels
            whole.split_ids += [split_id if own is None else own for own in part.split_ids]
            whole.groups += roles.groups
            whole.lines += roles.table.lines
            whole.notes += part.notes
        strays = [line in table.strays for table in tables for line in table.lines]
        real = {label for label, stray in zip(whole.labels, strays, strict=True) if not stray}
        whole.labels = [
            label if label in real else NO_LABEL for label in whole.labels
        ]  # A total is no label.
        if self.lead.split is not None:
            whole.origin += f", and splits from the column {self.lead.table.heading(self.lead.split)}"
        elif set(whole.split_ids) == {None}:
            whole.split_ids = _splits_of_folders(whole, self.lead.table.finder.root)
        if not lead.sure and (others := [one.headings[0] for one in self.lead.amounts if one != lead]):
            whole.notes.append(f"To learn the numbers in {some(others)} instead, give --label-column.")
        return _once_each(whole, self.lead.options.task)


def _once_each(reading: Reading, task: str | None) -> Reading:
    """Without the rows that repeat another, as those of boxes do, or that only lack its split.

    For multi-label, the rows of one picture together give its tags.
    """
    labels = defaultdict(set)
    for file, label in zip(reading.files, reading.labels, strict=True):
        labels[file].add(label)
    several = sum(len(own - {"", NO_LABEL}) > 1 for own in labels.values())
    if task is None and several > max(SLIPS, len(labels) / 20):
        doubt = f"{several:,} of {len(labels):,} pictures have several rows, with different labels."
        ways = "multi-label: a picture has all their labels", "single-label: leave those pictures out"
        raise several_readings(doubt, (f"--task {way}" for way in ways))
    if task == "multi-label" and several:
        reading.labels = [_united(labels[file]) for file in reading.files]
    rows = list(zip(reading.files, reading.labels, reading.split_ids, strict=True))
    placed = {(file, label) for file, label, split_id in rows if split_id is not None}
    kept = list(
        {row: n for n, row in enumerate(rows) if row[2] is not None or row[:2] not in placed}.values()
    )
    columns = ("files", "labels", "split_ids", "groups", "lines")
    return replace(reading, **{name: [getattr(reading, name)[n] for n in kept] for name in columns})  # type: ignore[arg-type]


def _united(labels: set[Label]) -> Label:
    tags = [[label] if isinstance(label, str) else label for label in labels - {NO_LABEL}]
    return frozenset().union(*tags) if tags else NO_LABEL


def _following(roles: Roles, lead: Labels) -> Labels | None:
    """This table's labels, if it has the lead's kind."""
    [own, *others] = roles.candidates
    alike = not others and (own.sure or set(own.classes) & set(lead.classes))
    by_heading = (
        None
        if alike and (lead.headings[0].isdecimal() or len(own.headings) > 1)
        else roles.named(lead.headings)
    )
    labels = by_heading or (own if alike else None)
    if labels and len(labels.classes) == 1 and roles.table.split_id == TEST:
        return None if len(labels.cells) >= PLACEHOLDERS or labels.classes[0] not in lead.classes else labels
    return labels


def _part(roles: Roles, labels: Labels) -> Reading:
    hints = [cell if isinstance(cell, str) else "" for cell in labels.cells]
    files = roles.table.files(hints, roles.split_ids)
    return Reading("", files, list(labels.cells), roles.split_ids, headings=labels.headings)


def _meanings(part: Reading) -> dict[str, object]:
    """Each file's label in a form that a column of tags and columns of 0 and 1 share."""
    texts = cleaned(
        [",".join(label) if isinstance(label, frozenset) else str(label) for label in part.labels]
    )
    return {file: set(re.split(r"\s*[,;|]\s*", text)) for file, text in zip(part.files, texts, strict=True)}


def _without_repeats(parts: dict[Roles, Reading]) -> dict[Roles, Reading]:
    """Of two tables for the same pictures, the larger is enough if they agree, or if it is far larger."""
    labels = {roles: _meanings(part) for roles, part in parts.items() if len(parts) > 1}
    for first, second in combinations(labels, 2):
        if first in parts and second in parts and first.table.split_id == second.table.split_id:
            shared = labels[first].keys() & labels[second].keys()
            differing = sum(labels[first][file] != labels[second][file] for file in shared)
            is_within = len(shared) == len(labels[second])
            if differing and not (is_within and len(labels[first]) >= FAR_LARGER * len(shared)):
                ways = (f"{r.table} as the data: {counted(len(r.table.lines), 'row')}" for r in parts)
                raise several_readings("Several tables give the same pictures different labels.", ways)
            if differing:
                parts[first].notes.append(
                    f"{second.table} gives {counted(differing, 'picture')} other labels."
                )
            if is_within:
                del parts[
                    first if len(shared) == len(labels[first]) and second.says_more_than_labels else second
                ]
    return parts


def _splits_of_folders(reading: Reading, root: Path) -> list[int | None]:
    """The splits of one table whose pictures all lie in folders such as `train` and `test`."""
    folders = [file.rpartition(os.sep)[0] for file in reading.files]
    split_ids = {}
    for folder in set(folders):
        parts = Path(folder).parts[len(root.parts) :] if Path(folder).is_relative_to(root) else ()
        split_ids[folder] = next(
            (split_id for split_id in map(plain_split, parts) if split_id is not None), None
        )
    found = set(split_ids.values())
    return (
        [split_ids[f] for f in folders]
        if None not in found and len(found) > 1 and found & {TRAIN}
        else reading.split_ids
    )
