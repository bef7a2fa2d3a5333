"""CIFAR-10 and CIFAR-100 as their authors publish them: Python or binary batches."""

import io
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from resnetkit.data.sources.arrays import from_arrays
from resnetkit.data.sources.listing import TEST, TRAIN, Listing
from resnetkit.data.sources.options import DataOptions
from resnetkit.data.sources.walking import unwrapped
from resnetkit.support.errors import UserError

PIXELS = 3 * 32 * 32
ALLOWED = {("numpy", "ndarray"), ("numpy", "dtype"), ("_codecs", "encode")} | {
    (f"numpy.{core}.{module}", name)
    for core in ("core", "_core")
    for module, name in (("multiarray", "_reconstruct"), ("numeric", "_frombuffer"))
}


@dataclass(frozen=True)
class Layout:
    train: tuple[str, ...]
    test: str
    meta: str
    label_bytes: int  # before each picture of a binary batch; 0 for pickles

    @property
    def files(self) -> set[str]:
        return {*self.train, self.test, self.meta}


LAYOUTS = (
    Layout(tuple(f"data_batch_{n}" for n in range(1, 6)), "test_batch", "batches.meta", 0),
    Layout(tuple(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin", "batches.meta.txt", 1),
    Layout(("train",), "test", "meta", 0),
    Layout(("train.bin",), "test.bin", "fine_label_names.txt", 2),
)
FILE_NAMES = {name for layout in LAYOUTS for name in layout.files}


def read(path: Path, options: DataOptions) -> Listing | None:
    """A folder of batches, or one of its files."""
    if not (path.is_dir() or path.name in FILE_NAMES):
        return None
    for folder, files in unwrapped(path if path.is_dir() else path.parent):
        names = FILE_NAMES.intersection(Path(file).name for file in files[:1000])
        if layout := next((layout for layout in LAYOUTS if len(layout.files & names) >= 2), None):
            options.refuse(path)
            return _read(folder, layout, names)
    return None


def _read(place: Path, layout: Layout, present: set[str]) -> Listing:
    if missing := sorted(layout.files - present):
        raise UserError(f"{place} lacks {', '.join(missing)}.")
    *train, test = batches = [_batch(place / name, layout) for name in (*layout.train, layout.test)]
    longest = max(len(labels) for _, labels in train)
    for name, (_, labels) in zip(layout.train, batches, strict=False):
        if layout.label_bytes and len(labels) < longest:
            raise UserError(f"{place / name} is cut off: it has fewer pictures than the other batches.")
    joined = np.concatenate([images for images, _ in train]), np.concatenate([labels for _, labels in train])
    del train, batches
    classes = _classes(place / layout.meta, layout)
    return from_arrays(str(place), {TRAIN: joined, TEST: test}, classes)


def _batch(path: Path, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """Pictures as uint8 NCHW, and labels."""
    if layout.label_bytes:
        if not (content := path.read_bytes()) or len(content) % (layout.label_bytes + PIXELS):
            raise UserError(f"{path} is cut off or damaged: its size is no whole number of pictures.")
        records = np.frombuffer(content, np.uint8).reshape(-1, layout.label_bytes + PIXELS)
        return records[:, -PIXELS:].reshape(-1, 3, 32, 32), records[:, layout.label_bytes - 1]
    record = _unpickle(path)
    data, labels = record.get("data"), record.get("fine_labels", record.get("labels"))
    pictures = isinstance(data, np.ndarray) and data.dtype == np.uint8 and data.shape[1:] == (PIXELS,)
    if not pictures or not isinstance(labels, list | np.ndarray) or len(labels) != len(record["data"]):
        raise UserError(f"{path} is not a CIFAR batch: it needs `data` of N x 3,072 bytes, and N labels.")
    return record["data"].reshape(-1, 3, 32, 32), np.asarray(labels)


def _classes(path: Path, layout: Layout) -> list[str]:
    if layout.label_bytes:
        return [line.strip() for line in path.read_text("utf-8-sig", "replace").splitlines() if line.strip()]
    record = _unpickle(path)
    names = record.get("fine_label_names", record.get("label_names"))
    if not isinstance(names, list):
        raise UserError(f"{path} does not hold the class names.")
    return [_text(name) for name in names]


def _text(value: object) -> str:
    return value.decode("latin1") if isinstance(value, bytes) else str(value)


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in ALLOWED:
            raise UserError(f"it asks for {module}.{name}")
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)


def _unpickle(path: Path) -> dict[str, Any]:
    content = io.BytesIO(path.read_bytes())
    try:
        record = _ArraysOnly(content, encoding="latin1").load()  # The published ones are Python 2's.
    except UserError as error:
        raise UserError(
            f"Refused {path}: a batch holds only arrays, but {error}, which could run code."
        ) from error
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise UserError(f"{path} is cut off or damaged. Download it again.") from error
    return {_text(key): value for key, value in record.items()} if isinstance(record, dict) else {}
