"""Labels from one table, or from several that each name a part of the pictures."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from resnetkit.data.sources.columns import ONE_HOT, Labels, Roles, cleaned
from resnetkit.data.sources.folders import plain_split
from resnetkit.data.sources.listing import TEST, TRAIN, unlabelled_note
from resnetkit.data.sources.options import Column
from resnetkit.data.sources.reading import Reading, several_readings
from resnetkit.data.sources.tables import Table
from resnetkit.support.errors import UserError
from resnetkit.support.text import counted, some

PLACEHOLDERS = 5  # a test table that gives this many pictures one and the same label has none


class Labelled:
    """The tables that could label pictures. The `lead` is the one whose columns the others follow."""

    def __init__(self, tables: Sequence[Table], label_column: Column | None = None) -> None:
        self.all = [Roles(table, label_column) for table in tables]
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

    def _why_not(self) -> UserError:
        roles = max(self.all, key=lambda roles: (not roles.table.holds_answers, len(roles.table.columns)))
        if roles.wanted and roles.named(str(roles.wanted)) is None:
            return roles.table.no_column(roles.wanted)
        columns = some([roles.table.heading(column) for column in range(len(roles.table.columns))], 12)
        return UserError(
            f"{roles.table} names pictures, but no column holds classes ({columns}). "
            "Name one with --label-column."
        )

    def candidates(self) -> list[Labels]:
        """The lead's. What a table of test pictures withholds is what there is to predict."""
        found = self.lead.candidates
        for roles in self.all:
            if roles.table.split_id == TEST and not roles.table.is_submission and any(roles.table.headings):
                found = [labels for labels in found if not roles.named(labels.heading)] or found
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
        if labels.are_measurements:
            raise UserError(
                f"The column {labels.heading} of {self.lead.table} holds measurements, such as "
                f"{some(labels.classes, 3)}, and resnetkit learns classes.\n"
                "Sort them into a few classes, or name another column with --label-column."
            )
        return labels

    def reading_by(self, lead: Labels) -> Reading:
        chosen = {roles: lead if roles is self.lead else _following(roles, lead) for roles in self.usable}
        parts = _without_repeats({r: _part(r, labels) for r, labels in chosen.items() if labels})
        tables = [roles.table for roles in parts]
        column = lead.heading if lead.heading == ONE_HOT else f"the column {lead.heading}"
        names = [table.title or str(table.path.relative_to(table.finder.root)) for table in tables]
        whole = Reading(f"{column} of {some(names, 3)}", [], [], [], tables=[table.path for table in tables])
        for roles, part in parts.items():
            split_id = roles.table.split_id if len(parts) > 1 else None
            whole.files += part.files
            whole.labels += part.labels
            whole.split_ids += [split_id if own is None else own for own in part.split_ids]
            whole.groups += roles.groups
        lines = [(line, line in table.strays) for table in tables for line in table.lines]
        real = {label for label, (_, stray) in zip(whole.labels, lines, strict=True) if not stray}
        whole.labels = cleaned([label * (label in real) for label in whole.labels])  # a total is no class
        if self.lead.split is not None:
            whole.origin += f", and splits from the column {self.lead.table.heading(self.lead.split)}"
        elif set(whole.split_ids) == {None}:
            whole.split_ids = _splits_of_folders(whole, self.lead.table.finder.root)
        rows = zip(whole.files, whole.labels, lines, strict=True)
        whole.notes += unlabelled_note(
            [f"{file} (line {line})" for file, label, (line, _) in rows if not label]
        )
        whole.notes += _combinations_note(set(whole.labels))
        return _once_each(whole)


def _once_each(reading: Reading) -> Reading:
    """Without the rows that repeat another, as those of boxes do, or that only lack its split."""
    rows = list(zip(reading.files, reading.labels, reading.split_ids, strict=True))
    placed = {(file, label) for file, label, split_id in rows if split_id is not None}
    kept = {
        row: group
        for row, group in zip(rows, reading.groups, strict=True)
        if row[2] is not None or row[:2] not in placed
    }
    files, labels, split_ids = map(list, zip(*kept, strict=True))
    return replace(reading, files=files, labels=labels, split_ids=split_ids, groups=list(kept.values()))


def _following(roles: Roles, lead: Labels) -> Labels | None:
    """This table's labels, if it has the lead's kind."""
    [own, *others] = roles.candidates
    alike = not others and (own.sure or set(own.classes) & set(lead.classes))
    labels = (roles.named(lead.heading) if not lead.heading.isdecimal() or not alike else None) or (
        own if alike else None
    )
    if labels and len(labels.classes) == 1 and roles.table.split_id == TEST:
        return None if len(labels.cells) >= PLACEHOLDERS or labels.classes[0] not in lead.classes else labels
    return labels


def _part(roles: Roles, labels: Labels) -> Reading:
    return Reading(
        labels.heading, roles.table.files(labels.cells, roles.split_ids), list(labels.cells), roles.split_ids
    )


def _without_repeats(parts: dict[Roles, Reading]) -> dict[Roles, Reading]:
    """Of two tables for the same pictures, the larger is enough if they agree."""
    labels = {
        roles: dict(zip(p.files, cleaned(p.labels), strict=True))
        for roles, p in parts.items()
        if len(parts) > 1
    }
    for first, second in combinations(labels, 2):
        if first in parts and second in parts and first.table.split_id == second.table.split_id:
            shared = labels[first].keys() & labels[second].keys()
            if any(labels[first][file] != labels[second][file] for file in shared):
                ways = (f"{r.table} as the data: {counted(len(r.table.lines), 'row')}" for r in parts)
                raise several_readings("Several tables give the same pictures different labels.", ways)
            if len(shared) == len(labels[second]):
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


def _combinations_note(labels: set[str]) -> list[str]:
    joined = sorted(
        text for text in labels if len(parts := set(re.split(r"[,;| ]+", text))) > 1 and parts <= labels
    )
    advice = "A picture has one class, so each combination is a class of its own."
    return (
        [f"Some labels combine others: {some([repr(text) for text in joined], 3)}. {advice}"]
        if joined
        else []
    )
