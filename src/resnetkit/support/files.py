"""Files that are either whole or absent, and the folder for caches."""

import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from resnetkit.support.errors import UserError

PATIENCE, PAUSE = 15, 0.05  # seconds


@contextmanager
def atomic(path: Path, durable: bool = True) -> Iterator[Path]:
    """Give a temporary path to write to, which replaces `path` only if the block ends without error.

    A file that can be made again need not be `durable`, which saves waiting for the disk.
    """
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        if durable:
            with patiently(lambda: partial.open("r+b")) as file:
                os.fsync(file.fileno())
        patiently(lambda: partial.replace(path))
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def patiently[T](action: Callable[[], T]) -> T:
    """On Windows and its network shares, a file is denied while a virus scanner or a viewer has it open."""
    for _ in range(round(PATIENCE / PAUSE)):
        with suppress(PermissionError):
            return action()
        time.sleep(PAUSE)
    return action()


def is_partial(path: Path) -> bool:
    """Whether `atomic` gave this name."""
    return re.fullmatch(r"\.[0-9a-f]{32}\.partial", path.name) is not None


def refuse_existing(path: str | os.PathLike[str] | None, overwrite: bool) -> None:
    """Call this before the work: a result replaces a user's file only if they asked for that."""
    if path is not None and not overwrite and Path(path).exists():
        raise UserError(f"{path} exists already. Choose another name, or add --overwrite.")


def refuse_inside(out: Path, data: object, what: str) -> None:
    """Nothing is ever written into a folder of data, where it would pass for a class."""
    if not (isinstance(data, str | os.PathLike) and data):
        return
    folder = Path(data).expanduser()
    if folder.is_dir() and out.resolve().is_relative_to(folder.resolve()):
        raise UserError(
            f"The {what} would be written inside the data, {data}. Give --out a folder outside it."
        )


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def cache_folder() -> Path:
    """Where compiled kernels and decoded pictures are kept: `RESNETKIT_CACHE`, or the system's place."""
    return Path(os.environ.get("RESNETKIT_CACHE") or platformdirs.user_cache_dir("resnetkit"))
