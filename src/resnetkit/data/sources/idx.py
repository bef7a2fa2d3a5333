"""IDX files, in which MNIST and its relatives are published."""

import gzip
import math
import re
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from resnetkit.data.sources.arrays import from_arrays
from resnetkit.data.sources.listing import TEST, TRAIN, Listing
from resnetkit.support.errors import UserError

NAME = re.compile(r"(train|t10k|test)-(images|labels)[-.]idx[13]-ubyte(\.gz)?$")
UNSIGNED_BYTES = b"\0\0\x08"


def find_files(paths: Iterable[str]) -> dict[tuple[int, str], Path]:
    """The IDX files among `paths`, by split and by what they hold."""
    matches = ((path, NAME.fullmatch(Path(path).name)) for path in paths if "ubyte" in path)
    return {(TRAIN if m[1] == "train" else TEST, m[2]): Path(path) for path, m in matches if m}


def from_idx(folder: Path, files: dict[tuple[int, str], Path]) -> Listing:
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
