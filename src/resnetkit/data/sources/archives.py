"""Zip and tar archives, unpacked once into the cache. Only plain files are written, and only there."""

import gzip
import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, NamedTuple

import filelock

from resnetkit.data.images.collections import file_stamp
from resnetkit.data.loading.cache import SUFFIX, size_limit
from resnetkit.support.errors import UserError
from resnetkit.support.files import cache_folder
from resnetkit.support.progress import Progress

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
MAX_MEMBERS = 2_000_000
MAX_DEPTH = 64
MAX_GROWTH, ANY_GROWTH = 200, 2**28  # times the archive's size, once past so many bytes. Masks reach 100
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile)


class Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None] | None  # None for a folder


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and path.is_file()


def archive_around(path: Path) -> Path | None:
    """The archive that `path` is, or that it leads into, as `photos.zip/colour` does."""
    return next(filter(is_archive, (path, *path.parents)), None)


def unpacked(archive: Path, progress: Progress) -> Path:
    """The folder with the archive's files. One that has lost any is unpacked again."""
    folder = cache_folder().absolute() / "archives" / f"{file_stamp(archive.resolve()):016x}{SUFFIX}"
    receipt = folder.with_suffix(".done")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with filelock.FileLock(folder.with_suffix(".lock")):
            if not (receipt.is_file() and receipt.read_bytes() == b"%d %d" % _measure(folder)):
                _remove(folder)
                try:
                    _unpack(archive, folder, progress)
                except BaseException:
                    _remove(folder)
                    raise
                receipt.write_bytes(b"%d %d" % _measure(folder))
                _make_room(folder)
            os.utime(folder)
    except DAMAGE as error:
        raise UserError(f"{archive} is cut off or damaged. Download it again.") from error
    except (OSError, RuntimeError, ValueError) as error:  # A rare compression is a RuntimeError.
        cause = getattr(error, "strerror", None) or error
        raise UserError(
            f"Cannot unpack {archive}: {cause}. Unpack it yourself, and give the folder."
        ) from error
    return folder


def _unpack(archive: Path, folder: Path, progress: Progress) -> None:
    folder.mkdir()
    limits = {
        f"{MAX_GROWTH} times its size": max(MAX_GROWTH * archive.stat().st_size, ANY_GROWTH),
        f"the cache's {size_limit() / 1e9:g} GB (RESNETKIT_CACHE_GB)": size_limit(),
        "half of the free disk": shutil.disk_usage(folder).free // 2,
    }
    limit, total = min(limits, key=limits.__getitem__), 0
    with (
        progress.task(f"Unpacking {archive.name}", unit="files") as advance,
        closing(_members(archive)) as members,
    ):
        for count, member in enumerate(members, 1):
            total += member.size
            if total > limits[limit] or count > MAX_MEMBERS:
                raise ValueError(
                    f"it holds more than {limit if count <= MAX_MEMBERS else f'{MAX_MEMBERS:,} files'}"
                )
            if member.open and (source := member.open()):
                target = folder.joinpath(*_parts(member.name))
                target.parent.mkdir(parents=True, exist_ok=True)
                if target.exists():
                    raise ValueError(f"it holds {member.name!r} twice")
                with source, target.open("xb") as file:
                    shutil.copyfileobj(source, file)
                advance(1)


def _parts(name: str) -> tuple[str, ...]:
    path = PureWindowsPath(name)  # which takes both kinds of slash
    strange = os.name == "nt" and any(":" in part or part.rstrip(". ") != part for part in path.parts)
    if path.root or ".." in path.parts or not path.parts or strange:
        raise ValueError(f"{name!r} would lie outside its folder")
    if len(path.parts) > MAX_DEPTH:
        raise ValueError(f"its folders go more than {MAX_DEPTH} deep")
    return PurePosixPath(name.replace("\\", "/")).parts


def _members(archive: Path) -> Generator[Member]:
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as packed:
            for info in packed.infolist():
                if info.flag_bits & 1:
                    raise ValueError("it has a password")
                if stat.S_ISLNK(info.external_attr >> 16):
                    raise ValueError(f"{info.filename!r} is a link")
                yield Member(
                    _zip_name(info), info.file_size, None if info.is_dir() else partial(packed.open, info)
                )
        return
    with tarfile.open(archive) as tar:
        sizes = {}
        for entry in tar:
            if not (entry.isdir() or entry.isfile() or (entry.islnk() and entry.linkname in sizes)):
                raise ValueError(f"{entry.name!r} is a link or a device")
            if entry.isfile():
                sizes[entry.name] = entry.size
            size = sizes[entry.linkname] if entry.islnk() else entry.size
            yield Member(entry.name, size, None if entry.isdir() else partial(tar.extractfile, entry))
        tar.fileobj.read(2**20)  # gzip's checksum is at the very end, after a little padding


def _zip_name(info: zipfile.ZipInfo) -> str:
    """The Finder writes UTF-8 without the flag that says so."""
    with suppress(UnicodeError):
        return info.filename if info.flag_bits & 0x800 else info.filename.encode("cp437").decode()
    return info.filename


def _measure(folder: Path) -> tuple[int, int]:
    """The number of files, and their bytes."""
    sizes = [(place / name).stat().st_size for place, _, names in folder.walk() for name in names]
    return len(sizes), sum(sizes)


def _remove(folder: Path) -> None:
    folder.with_suffix(".done").unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)


def _make_room(kept: Path) -> None:
    """Unpacked archives together keep to the cache's size. Those used longest ago go first."""
    room = size_limit()
    for folder in sorted(kept.parent.glob(f"*{SUFFIX}"), key=lambda f: (f != kept, -f.stat().st_mtime_ns)):
        with suppress(OSError), filelock.FileLock(folder.with_suffix(".lock"), timeout=0):
            room -= _measure(folder)[1]
            if room < 0 and folder != kept:
                _remove(folder)
