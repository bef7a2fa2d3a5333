"""Recognises the form of a file or folder."""

import difflib
from collections.abc import Iterator
from pathlib import Path

from resnetkit.data.sources import arrays, cifar, folders, idx, tables
from resnetkit.data.sources.listing import Listing
from resnetkit.data.walking import all_files, contents
from resnetkit.support.errors import UserError, similar_path

ARCHIVES = (".tar.gz", ".tgz", ".tar")
FORMS = "a folder of class folders, a CSV or TSV table, Parquet, .npz, CIFAR batches or IDX files"


def from_path(path: Path) -> Listing:
    try:
        if path.is_dir():
            return _from_folder(path)
        if path.is_file():
            return _from_file(path)
    except OSError as error:
        raise UserError(f"Cannot read {error.filename or path}: {error.strerror or error}.") from error
    raise _not_found(path)


def _from_file(path: Path) -> Listing:
    name = path.name.lower()
    if name.endswith(ARCHIVES):
        return cifar.from_archive(path)
    if name.endswith(".npz"):
        return arrays.from_npz(path)
    if name.endswith(".parquet"):
        return _from_parquet(path, [str(path)])
    if name.endswith((*tables.SUFFIXES, ".txt")):
        return tables.from_tables(path, [path])
    if name in cifar.FILE_NAMES or idx.NAME.fullmatch(name):
        return _from_folder(path.parent)
    advice = {".zip": "Unpack it and give the folder.", ".xlsx": "Save it as CSV UTF-8."}
    raise UserError(f"{path} is not a data set. {advice.get(path.suffix.lower(), f'Give {FORMS}.')}")


def _from_folder(path: Path) -> Listing:
    levels = list(_wrapped(path))
    for folder, files in levels:
        if cifar.find_layout({Path(file).name for file in files[:1000]}):
            return cifar.from_folder(folder)
        if found := idx.find_files(files):
            return idx.from_idx(folder, found)
    photos = folders.from_folders(path)
    if photos and len(photos.classes) > 1:
        return photos
    if shards := [file for file in all_files(path) if file.lower().endswith(".parquet")]:
        return _from_parquet(path, shards)
    for _, files in levels:
        if sheets := [Path(file) for file in files if file.lower().endswith(tables.SUFFIXES)]:
            return tables.from_tables(path, sheets)
        packed = [Path(file) for file in files if file.lower().endswith((*ARCHIVES, ".npz"))]
        if len(packed) == 1 and not photos:
            return _from_file(packed[0])
    if photos:
        return photos
    raise UserError(f"Found no labelled pictures in {path}. Give {FORMS}.")


def _wrapped(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """A folder and its files, then the same for each only folder below it."""
    for _ in range(4):
        inner, files = contents(folder)
        yield folder, files
        if len(inner) != 1:
            return
        folder = Path(inner[0])


def _from_parquet(path: Path, shards: list[str]) -> Listing:
    from resnetkit.data.sources.parquet import from_parquet

    return from_parquet(str(path), [Path(shard) for shard in shards], path)


def _not_found(path: Path) -> UserError:
    from resnetkit.data.sources.named import NAMED

    nearest = next(iter(difflib.get_close_matches(str(path).lower(), NAMED, 1)), None) or similar_path(path)
    hint = (
        f"Did you mean {nearest}?"
        if nearest
        else f"Give a path, hf:OWNER/NAME, or one of {', '.join(NAMED)}."
    )
    return UserError(f"There is no file, folder or data set called {path}. {hint}")
