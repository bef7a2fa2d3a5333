"""IDX files, in which MNIST and its relatives are published."""

import gzip
import math
import re
import zlib
from pathlib import Path

import numpy as np

from resnetkit.data.sources.arrays import from_arrays
from resnetkit.data.sources.listing import TEST, TRAIN, Listing
from resnetkit.data.sources.options import DataOptions
from resnetkit.data.sources.walking import unwrapped
from resnetkit.support.errors import UserError

NAME = re.compile(r"(train|t10k|test)-(images|labels)[-.]idx[13]-ubyte(\.gz)?$")
UNSIGNED_BYTES = b"\0\0\x08"


def read(path: Path, options: DataOptions) -> Listing | None:
    """A folder of IDX files, or one of them."""
    if not (path.is_dir() or NAME.fullmatch(path.name)):
        return None
    for folder, files in unwrapped(path if path.is_dir() else path.parent):
        matches = ((file, NAME.fullmatch(Path(file).name)) for file in files if "ubyte" in file)
        if found := {(TRAIN if m[1] == "train" else TEST, m[2]): Path(file) for file, m in matches if m}:
            options.refuse(path)
            return _from_files(folder, found)
    return None


def _from_files(folder: Path, files: dict[tuple[int, str], Path]) -> Listing:
    """`files` are known by their split and by what they hold."""
    for (split_id, _), path in files.items():
        if not {(split_id, "images"), (split_id, "labels")} <= set(files):
            raise UserError(f"{path} needs its partner: a split has one file of images and one of labels.")
    split_ids = sorted({split_id for split_id, _ in files})
    return from_arrays(
        str(folder), {s: (_read(files[s, "images"]), _read(files[s, "labels"])) for s in split_ids}
    )


def _read(path: Path) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(content, ">u4", content[3], offset=4).tolist()
    except (EOFError, zlib.error, gzip.BadGzipFile, IndexError, ValueError) as error:
        raise UserError(f"{path} is cut off or damaged. Download it again.") from error
    start = 4 + 4 * len(shape)
    if not content.startswith(UNSIGNED_BYTES) or len(content) != start + math.prod(shape):
        raise UserError(f"{path} is cut off, or is not an IDX file of bytes.")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)
