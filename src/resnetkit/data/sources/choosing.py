"""Lists the readings of a folder of pictures, and lets the evidence choose among them."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from resnetkit.data.sources.cells import NO_LABEL, cleaned
from resnetkit.data.sources.folders.classes import DEEPEST_OFFER, ClassFolders, find_splits
from resnetkit.data.sources.folders.file_names import from_file_names
from resnetkit.data.sources.folders.tree import Folder, Tree
from resnetkit.data.sources.listing import words
from resnetkit.data.sources.options import DataOptions
from resnetkit.data.sources.reading import Reading, several_readings
from resnetkit.data.sources.tables import sheets
from resnetkit.data.sources.tables.columns import Roles
from resnetkit.data.sources.tables.finder import Finder
from resnetkit.data.sources.tables.labelled import Labelled
from resnetkit.data.sources.tables.split_lists import with_listed_splits
from resnetkit.data.sources.tables.table import LABEL_HEADINGS, NoPictures, Table, read_tables
from resnetkit.support.errors import UserError

MOST_TABLES = 32  # of one kind in one folder. More are notes on single pictures
NOTES = (".txt", ".json")  # files that need not be meant as tables
WAY_ROUND = "\nOr take the classes from the folders: --class-depth 1"


def table_files(tree: Tree) -> list[Path]:
    files = tree.files(*sheets.SUFFIXES, ".parquet")
    counts = Counter((file.parent, file.suffix) for file in files)
    return [file for file in files if counts[file.parent, file.suffix] <= MOST_TABLES]


def choose(tree: Tree, options: DataOptions) -> Reading | None:
    """None if nothing labels the pictures."""
    tables, failures = _tables(tree, options)
    if options.class_depth:
        splits = find_splits(tree.root)
        if None not in splits.values() and not any(split.folders for split in splits):  # classes, after all
            splits = {tree.folders[next(iter(splits)).path.parent]: None}
        reading = ClassFolders(splits, options.class_depth).reading(options.class_depth)
    elif options.names_columns or (options.task == "regression" and Labelled(tables, options).usable):
        if not tables:
            if not failures:
                options.refuse(tree.path)
            raise failures[0]
        reading = _with_other_splits(Labelled(tables, options).reading(), tree)
    elif (found := _by_evidence(tree, tables, failures, options)) is None:
        return None
    else:
        reading = found
    return with_listed_splits(reading, tables)


def _by_evidence(
    tree: Tree, tables: list[Table], failures: list[UserError], options: DataOptions
) -> Reading | None:
    try:
        splits = find_splits(tree.root)
    except UserError:
        if not (labelled := Labelled(tables, options)).usable:
            raise
        return labelled.reading()
    folders = ClassFolders(splits, None)
    has_classes = len(folders.classes(1)) > 1
    if broken := [failure for failure in failures if not isinstance(failure, NoPictures)]:
        raise UserError(f"{broken[0]}{WAY_ROUND * has_classes}")
    loose = sum(len(split.pictures) for split in splits)
    if has_classes and not tables and 2 * loose > tree.root.count and (named := from_file_names(splits)):
        return named
    if has_classes:
        least = max(tree.root.count / 2, len(folders.classes(1)) + 2)
        for failure in failures * (not tables):
            if isinstance(failure, NoPictures) and failure.path and _has_labels(failure.path, least):
                raise UserError(f"{failure}{WAY_ROUND}")
        classes = {folder.path for split in splits for folder in split.folders}
        labelled = Labelled([table for table in tables if not _is_remark(table, classes)], options)
        return _table_or_folders(labelled, folders, tree) if labelled.has_classes else folders.likeliest()
    if not (labelled := Labelled(tables, options)).has_classes and (named := from_file_names(splits)):
        return named
    if tables:
        return labelled.reading()
    if failures and not folders.branches:
        raise failures[0]
    return folders.likeliest() if folders.branches else None


def _tables(tree: Tree, options: DataOptions) -> tuple[list[Table], list[UserError]]:
    """The tables that name pictures, and what is wrong with the other files that are meant as tables."""
    finder, tables, failures = Finder(tree.path, tree), [], []
    for path in table_files(tree):
        try:
            tables += read_tables(path, finder, options.file_column)
        except UserError as error:
            is_asked_for = options.names_columns and not isinstance(error, NoPictures)
            if is_asked_for or path.suffix.lower() not in NOTES:
                failures.append(error)
    return [table for table in tables if _is_about_pictures(table)], failures


def _is_about_pictures(table: Table) -> bool:
    """A table of classes or a log has a few numbers that happen to be names of pictures too."""
    cells = set(table.columns[table.file])
    return not all(cell.isdecimal() for cell in cells) or 4 * len(cells) >= min(
        len(folder.pictures) for folder in table.finder.tree.root.walk() if folder.pictures
    )


def _has_labels(path: Path, least: float) -> bool:
    """Whether a table that cannot be used has a heading for labels, and so many rows that it may be meant."""
    with suppress(OSError), path.open("rb") as file:
        header = words(file.readline(2**16).decode("latin-1"))
        return not set(header).isdisjoint(LABEL_HEADINGS) and 1 + sum(1 for _ in file) >= least
    return False


def _is_remark(table: Table, classes: set[Path]) -> bool:
    """A table of boxes or sizes inside a class's folder."""
    return table.path.parent in classes and not any(labels.sure for labels in Roles(table).candidates)


def _table_or_folders(labelled: Labelled, folders: ClassFolders, tree: Tree) -> Reading:
    """Both give classes. They may label different splits, or agree, or one may be the clear loser."""
    candidates = [labels for labels in labelled.candidates() if labels.sure or labels.repeat]
    try:
        readings = [labelled.reading_by(labels) for labels in candidates]
    except UserError as error:
        raise UserError(f"{error}{WAY_ROUND}") from error
    by_folder, named = folders.reading(1), set(readings[0].files)
    sizes = Counter(by_folder.labels)
    covered = Counter(
        name for file, name in zip(by_folder.files, by_folder.labels, strict=True) if file in named
    )
    if not covered:
        in_a_split = any(file in named for split in folders.splits for file in split.all_pictures())
        if in_a_split and None not in folders.splits.values():
            return _joined(folders.likeliest(), labelled.reading(), folders.splits)
        return labelled.reading() if len(named) > sizes.total() else folders.likeliest()
    few = 2 * covered.total() < sum(sizes[name] for name in covered)
    if few and not candidates[0].sure:
        return folders.likeliest()
    if agreeing := next((reading for reading in readings if _agree(reading, by_folder)), None):
        says_more = labelled.lead.says_more_than_labels or len(set(agreeing.split_ids)) > len(
            set(by_folder.split_ids)
        )
        return agreeing if says_more and 2 * covered.total() > sizes.total() else folders.likeliest()
    if len(covered) == 1 and not few:  # the other folders are not its classes
        return labelled.reading()
    deeper = [folders.reading(depth) for depth in folders.levels[1:DEEPEST_OFFER]]
    if len(readings) == 1 and not few and any(_agree(readings[0], level) for level in deeper):
        return readings[0]
    doubt = f"The folders of {tree.path} and {labelled.lead.table} give different classes."
    raise several_readings(doubt, folders.ways() + [labels.way for labels in candidates])


def _agree(one: Reading, other: Reading) -> bool:
    """Whether they part the pictures alike, whatever they call the classes."""
    theirs = dict(zip(other.files, other.labels, strict=True))
    pairs = {
        (label, theirs[file])
        for file, label in zip(one.files, one.labels, strict=True)
        if label not in ("", NO_LABEL) and file in theirs
    }
    return len(pairs) == len({ours for ours, _ in pairs}) == len({name for _, name in pairs})


def _with_other_splits(by_table: Reading, tree: Tree) -> Reading:
    """A named column may label one split, beside others that have class folders."""
    try:
        folders = ClassFolders(find_splits(tree.root), None)
    except UserError:
        return by_table
    if None in folders.splits.values() or len(folders.classes(1)) < 2:
        return by_table
    by_folder = folders.reading(1)
    return (
        _joined(by_folder, by_table, folders.splits)
        if set(by_table.files).isdisjoint(by_folder.files)
        else by_table
    )


def _joined(by_folder: Reading, by_table: Reading, splits: dict[Folder, int | None]) -> Reading:
    """Class folders for some splits, and a table for the others."""
    split_of_file = {f: split_id for split, split_id in splits.items() for f in split.all_pictures()}
    usual = next(filter(None, map(split_of_file.get, by_table.files)), None)  # for a file that is missing
    cells: Any = by_table.labels
    return Reading(
        f"{by_folder.origin}, and {by_table.origin}",
        by_folder.files + by_table.files,
        by_folder.labels
        + [cell or NO_LABEL for cell in (cleaned(cells) if len(by_table.headings) == 1 else cells)],
        by_folder.split_ids + [split_of_file.get(file, usual) for file in by_table.files],
        [""] * len(by_folder.files) + by_table.groups,
        by_table.tables,
        by_folder.notes + by_table.notes,
        by_table.headings * (len(by_table.headings) > 1),
    )
