"""Parquet files with an image column, as the Hugging Face Hub keeps data sets. Pictures stay in the files."""

import json
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from resnetkit.data.images.collections import Images, file_stamp, hashed
from resnetkit.data.images.decoding import Unreadable
from resnetkit.data.sources.arrays import is_labelled, plain_labels
from resnetkit.data.sources.listing import TRAIN, Listing, make_listing, split_of, unlabelled_note
from resnetkit.data.sources.options import NO_OPTIONS, DataOptions
from resnetkit.data.sources.tables import LABEL_HEADINGS, find_column
from resnetkit.support.errors import UserError
from resnetkit.support.text import some

LABEL_COLUMNS = ("fine_label", *LABEL_HEADINGS)
LARGE_GROUP = 32 * 2**20  # bytes; a larger row group is too dear to read for one picture


@dataclass(frozen=True)
class Shard:
    path: Path
    name: str
    metadata: pq.FileMetaData
    column: str
    starts: np.ndarray  # the first row of each row group


def _row_names(shards: Sequence[Shard], places: np.ndarray) -> list[str]:
    return [f"{shards[shard].name}[{row}]" for shard, row in places.tolist()]


class ParquetImages(Images):
    """Reads a row group at a time. A large one is copied to a temporary file once, and read from there."""

    def __init__(self, shards: list[Shard], places: np.ndarray) -> None:
        self.shards = shards
        self.places = places  # (N, 2): shard and row
        self.names = _row_names(shards, places)
        self._lock = threading.Lock()
        self._recent = lru_cache(maxsize=2)(self._read_group)
        self._spool: Any = None
        self._spooled: dict[tuple[int, int], np.ndarray] = {}

    def __getitem__(self, index: int) -> bytes:
        number, row = self.places[index].tolist()
        shard = self.shards[number]
        group = int(np.searchsorted(shard.starts, row, side="right")) - 1
        row -= int(shard.starts[group])
        with self._lock, _reading(shard.path):
            large = shard.metadata.row_group(group).total_byte_size > LARGE_GROUP
            content = self._from_spool(number, group, row) if large else self._recent(number, group)[row]
        if not content:
            raise Unreadable("its row holds no image bytes")
        return content

    def stamps(self) -> np.ndarray:
        files = [file_stamp(shard.path) for shard in self.shards]
        return np.fromiter((hashed(files[shard], row) for shard, row in self.places.tolist()), np.uint64)

    def _stream(self, number: int, group: int) -> Iterator[bytes]:
        shard = self.shards[number]
        with pq.ParquetFile(shard.path, metadata=shard.metadata, buffer_size=2**20, pre_buffer=False) as file:
            for batch in file.iter_batches(64, [group], [shard.column], use_threads=False):
                for value in batch.column(0).to_pylist():
                    yield (value["bytes"] if isinstance(value, dict) else value) or b""

    def _read_group(self, number: int, group: int) -> list[bytes]:
        return list(self._stream(number, group))

    def _from_spool(self, number: int, group: int, row: int) -> bytes:
        self._spool = self._spool or tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as we do)
        if (number, group) not in self._spooled:
            end = self._spool.seek(0, 2)
            self._spooled[number, group] = np.cumsum(
                [end, *map(self._spool.write, self._stream(number, group))]
            )
        start, end = self._spooled[number, group][row : row + 2].tolist()
        self._spool.seek(start)
        return self._spool.read(end - start)


def from_parquet(
    name: str, paths: Sequence[Path], root: Path | None = None, options: DataOptions = NO_OPTIONS
) -> Listing:
    options.refuse(name, "file_column", "label_column")
    named = splits_of_shards(name, paths, root)
    has_splits = None not in named.values()
    others = [path.name for path in paths if path not in named]
    paths = list(named)
    shards, tables, class_lists = zip(*(_open(path, options) for path in paths), strict=True)
    if any(classes != class_lists[0] for classes in class_lists):
        tables = tuple(
            _with_names(table, classes) for table, classes in zip(tables, class_lists, strict=True)
        )
        class_lists = (None,)
    labels = np.concatenate([table["label"] for table in tables])
    keep = is_labelled(labels)
    places = np.array(
        [(number, row) for number, t in enumerate(tables) for row in range(len(t["label"]))], int
    )
    places, unlabelled = places.reshape(-1, 2)[keep], places.reshape(-1, 2)[~keep]
    split_ids = np.array([named[path] or TRAIN for path in paths])[places[:, 0]] if has_splits else None
    if not has_splits and all("split" in table for table in tables):
        split_ids = _split_ids(name, np.concatenate([table["split"] for table in tables])[keep])
    grouped = all("group" in table for table in tables)
    return make_listing(
        name,
        ParquetImages(list(shards), places),
        labels[keep] if labels.dtype.kind == "i" else labels[keep].tolist(),
        split_ids,
        class_lists[0],
        groups=np.concatenate([table["group"] for table in tables])[keep].tolist() if grouped else (),
        notes=[
            *unlabelled_note(_row_names(shards, unlabelled)),
            *[f"Left out {some(others)}: not a split."] * bool(others),
        ],
    )


def splits_of_shards(name: str, paths: Sequence[Path], root: Path | None) -> dict[Path, int | None]:
    """The files that make up the data set, in order, each with its split if there are splits. Reads none.

    A file's split comes from its name, or from the folders between `root` and it.
    """
    split_ids = {
        path: split_id for path in paths if len(paths) > 1 and (split_id := _split_of(path, root)) is not None
    }
    chosen = sorted(split_ids, key=split_ids.__getitem__) or paths
    _refuse_several_sets(name, chosen, root)
    return {path: split_ids.get(path) for path in chosen}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        cause = getattr(error, "strerror", None) or "it is cut off or damaged, or is not Parquet"
        raise UserError(f"Cannot read {path}: {cause}.") from error


def names_files(path: Path) -> bool:
    """Whether it is a table about pictures that lie elsewhere."""
    with _reading(path):
        return not any(_holds_images(field.type) for field in pq.read_schema(path))


def records(path: Path) -> list[dict[str, Any]]:
    with _reading(path):
        return pq.read_table(path).to_pylist()


def _column(path: Path, names: list[str], wanted: str | int) -> str:
    if (column := find_column(names, wanted)) is None:
        raise UserError(f"{path} has no column {wanted!r}. It has: {some(names, 12)}.")
    return names[column]


def _open(path: Path, options: DataOptions) -> tuple[Shard, dict[str, np.ndarray], list[str] | None]:
    """The shard, its small columns by role, and its class names if it has any."""
    with _reading(path), pq.ParquetFile(path) as file:
        schema, metadata = file.schema_arrow, file.metadata
        image = next((field.name for field in schema if _holds_images(field.type)), None)
        named = _class_names(schema)
        lower = {name.lower(): name for name in schema.names}
        usual = (
            schema.names[c] for name in LABEL_COLUMNS if (c := find_column(schema.names, name)) is not None
        )
        label = next(usual, next(iter(named), None))
        image = _column(path, schema.names, options.file_column) if options.file_column else image
        label = _column(path, schema.names, options.label_column) if options.label_column else label
        if image is None or label is None or not _holds_images(schema.field(image).type):
            raise UserError(
                f"{path} needs a column of image bytes, and one called label or named with --label-column. "
                f"It has: {some(schema.names)}."
            )
        roles = {"label": label} | {role: lower[role] for role in ("split", "group") if role in lower}
        table = file.read(list(roles.values()), use_threads=False)
    columns = {role: _values(table[name], role == "label") for role, name in roles.items()}
    columns["label"] = plain_labels(str(path), columns["label"], metadata.num_rows)
    rows = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    return Shard(path, path.name, metadata, image, np.cumsum([0, *rows])), columns, named.get(label)


def _values(column: pa.ChunkedArray, keep_numbers: bool) -> np.ndarray:
    if keep_numbers and (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        return np.array([-1 if value is None else value for value in column.to_pylist()])
    if pa.types.is_nested(column.type):
        raise UserError("Each picture needs one label, but this Parquet column holds lists or records.")
    return np.array(["" if value is None else str(value) for value in column.to_pylist()], str)


def _holds_images(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """For each column that the Hub's metadata gives class names for."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            column: list(map(str, about["names"])) for column, about in features.items() if "names" in about
        }
    return {}


def _with_names(table: dict[str, np.ndarray], classes: list[str] | None) -> dict[str, np.ndarray]:
    """Labels as text, for shards that number their classes differently."""
    names = {-1: ""} | dict(enumerate(classes or ()))
    return table | {
        "label": np.array([names.get(label, str(label)) for label in table["label"].tolist()], str)
    }


def _split_of(path: Path, root: Path | None) -> int | None:
    parts = path.relative_to(root).parts if root else (path.name,)
    return next((split_id for part in reversed(parts) if (split_id := split_of(part)) is not None), None)


def _split_ids(name: str, splits: np.ndarray) -> np.ndarray:
    split_ids = {split: split_of(split) for split in set(splits.tolist())}
    if strange := [repr(split) for split, split_id in split_ids.items() if split_id is None]:
        raise UserError(f"{name} has the split {some(strange)}. Use train, validation or test.")
    return np.array([split_ids[split] for split in splits.tolist()])


def _refuse_several_sets(name: str, paths: Sequence[Path], root: Path | None) -> None:
    """Folders that are neither splits nor partitions are the Hub's configurations, not to be mixed."""
    if root is not None:
        folders = {
            "/".join(
                part
                for part in path.relative_to(root).parts[:-1]
                if split_of(part) is None and "=" not in part
            )
            for path in paths
        }
        if len(folders) > 1:
            raise several_sets(name, folders)


def several_sets(name: str, folders: Iterable[str]) -> UserError:
    return UserError(f"{name} holds several data sets ({some(sorted(folders))}). Add one to the path.")
