"""Finds the pictures in folders, and passes over what systems and editors leave there."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from resnetkit.data.images.decoding import SIGNATURE
from resnetkit.support.errors import UserError

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".heic", ".heif", ".hif"),
    *(".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".jp2"),
)
CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found"}
# The heat maps that we draw have this in their name, and this as a PNG text chunk before their pixels.
MAP_SUFFIX, MAP_MARK = ".map.png", ("Software", "resnetkit explain")


def natural(text: str) -> tuple[list[str], str]:
    """A sort key that puts 2 before 10."""
    parts = re.split("([0-9]+)", text)
    parts[1::2] = [digits.zfill(20) for digits in parts[1::2]]
    return parts, text


def contents(folder: str | Path) -> tuple[list[str], list[str]]:
    """The paths of the folders and of the files in `folder`, sorted, without hidden ones and clutter."""
    folders, files = [], []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name.lower() in CLUTTER:
                    continue
                if entry.is_dir():
                    folders.append(entry.path)
                elif entry.is_file() or not Path(entry.path).exists():  # a broken link is reported later
                    files.append(entry.path)
    except OSError as error:
        raise UserError(f"Cannot read the folder {folder}: {error.strerror}.") from error
    return sorted(folders), sorted(files)


def walk(top: str | Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder in and below `top` with its files, parents first. Follows links that do not lead up."""
    pending: list[tuple[Path, Path, tuple[Path, ...]]] = [(Path(top), Path(top).resolve(), ())]
    while pending:
        folder, real, left = pending.pop()  # `left` holds the places where links were taken on the way here
        folders, files = contents(folder)
        yield folder, files if folder.parts else [Path(file).name for file in files]
        for inner in map(Path, reversed(folders)):
            if not (inner.is_symlink() or inner.is_junction()):
                pending.append((inner, real / inner.name, left))
            elif not any(place.is_relative_to(inner.resolve()) for place in (*left, real)):
                pending.append((inner, inner.resolve(), (*left, real)))


def unwrapped(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """A folder and its files, then the same for each only folder below it, as unpacking leaves them."""
    for _ in range(4):
        inner, files = contents(folder)
        yield folder, files
        if len(inner) != 1:
            return
        folder = Path(inner[0])


def has_suffix(name: str) -> bool:
    """Whether a name ends as a picture's does."""
    return name.lower().endswith(SUFFIXES)


def is_picture(path: str) -> bool:
    """By its extension, or else by its first bytes. Our own heat maps are never data, wherever they lie."""
    if path.endswith(MAP_SUFFIX):
        return "\0".join(MAP_MARK).encode() not in _first_bytes(path)
    return has_suffix(path) or SIGNATURE.match(_first_bytes(path)) is not None


def _first_bytes(path: str) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return file.read(128)
    except OSError:
        return b""


def image_files(folder: str | Path) -> list[Path]:
    """The pictures in and below `folder`, in a fixed order."""
    return [Path(path) for _, files in walk(folder) for path in files if is_picture(path)]
