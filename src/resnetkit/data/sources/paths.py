"""Recognises the form of a file or folder."""

import difflib
import os
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path
from types import ModuleType

from resnetkit.data.images.collections import FileImages
from resnetkit.data.sources import archives
from resnetkit.data.sources.choosing import choose
from resnetkit.data.sources.folders.tree import Tree
from resnetkit.data.sources.formats.array_files import from_npy
from resnetkit.data.sources.formats.pixel_tables import from_pixel_tables, holds_pixels
from resnetkit.data.sources.leftovers import PAPERWORK, leftovers, unnamed_neighbours
from resnetkit.data.sources.listing import Listing, split_of
from resnetkit.data.sources.options import NO_OPTIONS, DataOptions
from resnetkit.data.sources.reading import Reading
from resnetkit.data.sources.tables import sheets
from resnetkit.data.sources.tables.finder import Finder, root_of
from resnetkit.data.sources.tables.labelled import Labelled
from resnetkit.data.sources.tables.table import read_tables
from resnetkit.support.errors import UserError, similar_path
from resnetkit.support.progress import SILENT, Progress
from resnetkit.support.text import counted, some

# The modules of `formats/`, in the order in which they are asked, each with the names that it is asked about.
# A module's `read(path, options)` gives a `Listing`, or None if the file or folder is not of its format.
FORMATS = {
    "cifar": "*",
    "idx": "*",
    "array_files": "*.np[yz]",
    "parquet": "*.parquet",
    "pixel_tables": "*.csv",
}
FORMS = "class folders, a table of files and labels, an archive, Parquet, .npz, CIFAR batches or IDX files"


def from_path(path: Path, options: DataOptions = NO_OPTIONS, progress: Progress = SILENT) -> Listing:
    try:
        if archive := archives.archive_around(path):
            return _from_archive(archive, path, options, progress)
        return _from_unpacked(path, options, progress)
    except OSError as error:
        raise UserError(f"Cannot read {error.filename or path}: {error.strerror or error}.") from error


def _from_unpacked(path: Path, options: DataOptions, progress: Progress | None) -> Listing:
    """Without `progress` no archive is opened, since one may hold itself."""
    if os.path.normpath(path) != str(path):  # so that each file has one spelling
        path = path.resolve()
    if not path.exists():
        raise not_found(path)
    for name, pattern in FORMATS.items():
        if fnmatch(path.name.lower(), pattern) and (listing := _format(name).read(path, options)):
            return listing
    return _from_folder(path, options, progress) if path.is_dir() else _from_table(path, options)


def _format(name: str) -> ModuleType:
    """Imported only when it is needed, since its libraries may be slow to load."""
    return import_module(f"resnetkit.data.sources.formats.{name}")


def _from_archive(archive: Path, path: Path, options: DataOptions, progress: Progress) -> Listing:
    folder = archives.unpacked(archive, progress)

    def shown(text: str) -> str:
        return text.replace(str(folder), str(archive))

    try:
        listing = _from_unpacked(folder / path.relative_to(archive), options, None)
    except UserError as error:
        raise UserError(shown(str(error))) from error
    if isinstance(images := listing.images, FileImages):
        images = FileImages(images.paths, list(map(shown, images.paths)))
    return replace(listing, name=str(path), images=images, notes=tuple(map(shown, listing.notes)))


def _from_table(path: Path, options: DataOptions) -> Listing:
    name = path.name.lower()
    if not name.endswith((*sheets.SUFFIXES, ".parquet")):
        advice = (
            "Unpack it and give the folder." if name.endswith((".7z", ".rar", ".gz")) else f"Give {FORMS}."
        )
        raise UserError(f"{path} is not a data set. {advice}")
    options.refuse(path, "file_column", "label_column")
    reading = Labelled(read_tables(path, Finder(root_of(path)), options.file_column), options).reading()
    return _listing(path, reading, unnamed_neighbours(reading))


def _from_folder(path: Path, options: DataOptions, progress: Progress | None) -> Listing:
    tree = Tree(path)
    shards = tree.files(".parquet")
    has_shards = bool(shards) and _format("parquet").hold_pictures(shards)
    reading = (
        choose(tree, options) if tree.root.count and not (has_shards and options.names_columns) else None
    )
    if not (reading and len(set(reading.labels)) > 1):
        if has_shards:
            return _format("parquet").from_parquet(str(path), shards, path, options)
        if reading is None:
            return _from_files_in(tree, options, progress)
    assert reading
    return _listing(path, reading, leftovers(tree, reading))


def _from_files_in(tree: Tree, options: DataOptions, progress: Progress | None) -> Listing:
    """A folder without labelled pictures may hold them packed."""
    if tables := list(filter(holds_pixels, tree.files(".csv"))):
        return from_pixel_tables(tree.path, tables, options)
    packed = tree.files(".npz", *archives.SUFFIXES)
    if len(packed) == 1 and not (archives.is_archive(packed[0]) and progress is None):
        return from_path(packed[0], options, progress or SILENT)
    if packed:
        names = some([file.name for file in packed])
        raise UserError(f"{tree.path} holds {names}. Give one of them, or unpack them into one folder.")
    if tree.files(".npy"):
        options.refuse(tree.path)
        return from_npy(tree.path, tree.files(".npy"))
    if tree.root.count:
        others = [file.name for file in tree.files("") if not PAPERWORK.match(file.name)]
        advice = f"\nCould not read labels from {some(others, 3)}. Save them as a CSV of file and label."
        named_as_splits = {split_of(folder.name) is None for folder in tree.root.folders} == {True, False}
        way = "\nIf its folders are classes and not splits, give --class-depth 1." * named_as_splits
        raise UserError(
            f"Found no labelled pictures in {tree.path}: there are no class folders, and neither a table nor "
            f"the file names give its {counted(tree.root.count, 'picture')} a class."
            + (advice if others else way)
        )
    kinds = sorted({file.suffix.lower() for file in tree.files("")} - {""})
    found = f" It has only {some(kinds)} files." * bool(kinds)
    raise UserError(f"Found no labelled pictures in {tree.path}.{found} Give {FORMS}.")


def _listing(path: Path, reading: Reading, notes: list[str]) -> Listing:
    return Listing(
        str(path),
        FileImages(reading.files),
        reading.labels,
        reading.split_ids,
        groups=reading.groups if any(reading.groups) else (),
        headings=reading.headings,
        are_names=not reading.headings,
        lines=reading.lines,
        notes=[*reading.notes, *notes],
        understood=reading.origin,
    )


def not_found(path: Path, names: Sequence[str] = ()) -> UserError:
    """`names` are those of the data sets that could have been meant in place of a path."""
    nearest = next(iter(difflib.get_close_matches(str(path).lower(), names, 1)), None) or similar_path(path)
    others = f" Give a path, hf:OWNER/NAME, or one of {', '.join(names)}." * bool(names)
    hint = f" Did you mean {nearest}?" if nearest else others
    return UserError(f"There is no file, folder or data set called {path}.{hint}")
