"""Parquet files with an image column, as the Hugging Face Hub keeps data sets. Pictures stay in the files."""

import json
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from resnetkit.data.images.collections import Images, file_stamp, hashed
from resnetkit.data.images.decoding import Unreadable
from resnetkit.data.sources.cells import NO_LABEL
from resnetkit.data.sources.listing import Listing, split_of
from resnetkit.data.sources.options import NO_OPTIONS, DataOptions
from resnetkit.data.sources.tables.columns import GROUP_HEADINGS, SPLIT_HEADINGS
from resnetkit.data.sources.tables.finder import Finder
from resnetkit.data.sources.tables.labelled import Labelled
from resnetkit.data.sources.tables.sheets import cell_text
from resnetkit.data.sources.tables.table import LABEL_HEADINGS, Table, bare, find_column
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


class ParquetImages(Images):
    """Reads a row group at a time. A large one is copied to a temporary file once, and read from there."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self.shards = shards
        self.places = np.array(
            [(n, row) for n, shard in enumerate(shards) for row in range(shard.starts[-1])], int
        )
        self.names = [f"{shards[shard].name}[{row}]" for shard, row in self.places.tolist()]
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

    def contents(self, indices: Sequence[int], length: int) -> list[bytes | None]:
        with suppress(Unreadable):  # The decoder will say which row it is.
            return [self[index] for index in indices]
        return []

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


def read(path: Path, options: DataOptions) -> Listing | None:
    """One file that holds pictures. One that only names them is a table like any other."""
    return (
        from_parquet(str(path), [path], path, options) if path.is_file() and hold_pictures([path]) else None
    )


def from_parquet(
    name: str, paths: Sequence[Path], root: Path | None = None, options: DataOptions = NO_OPTIONS
) -> Listing:
    options.refuse(name, "file_column", "label_column")
    named = splits_of_shards(name, paths, root)
    others = [path.name for path in paths if path not in named]
    shards, columns, class_names = zip(*(_open(path, options) for path in named), strict=True)
    images, headings = ParquetImages(shards), list(columns[0])
    if not len(images):
        raise UserError(f"{name} holds no labelled pictures.")
    cells: list[Any] = [[] for _ in headings]
    for shard, own in zip(shards, columns, strict=True):
        for heading, column in zip(headings, cells, strict=True):
            column += own.get(heading, [NO_LABEL] * shard.starts[-1])
    first, lines = shards[0], list(range(1, len(images) + 1))
    table = Table(
        first.path, "", headings, lines, cells, headings.index(first.column), Finder(first.path.parent)
    )
    usual = [one for one in (*LABEL_COLUMNS, *class_names[0]) if find_column(headings, one) is not None]
    labelled = Labelled([table], replace(options, label_column=options.label_column or usual[:1]))
    labels = labelled.labels()
    split_ids = [named[shards[shard].path] for shard in images.places[:, 0].tolist()]
    classes = class_names[0].get(labels.headings[0], ()) if len(labels.headings) == 1 else ()
    kind = first.metadata.schema.to_arrow_schema().field(labels.headings[0]).type
    return Listing(
        name,
        images,
        labels.cells,
        labelled.lead.split_ids if None in split_ids else split_ids,
        groups=labelled.lead.groups if any(labelled.lead.groups) else (),
        classes=classes,
        headings=labels.headings,
        are_names=bool(classes) and not pa.types.is_nested(kind),
        numbered=not classes and (pa.types.is_integer(kind) or pa.types.is_floating(kind)),
        notes=[f"Left out {some(others)}: not a split."] * bool(others),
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


def hold_pictures(paths: Sequence[Path]) -> bool:
    for path in paths:
        with _reading(path):
            if any(_holds_images(field.type) for field in pq.read_schema(path)):
                return True
    return False


def _open(path: Path, options: DataOptions) -> tuple[Shard, dict[str, list[str]], dict[str, Sequence[str]]]:
    """The shard, its columns as text, and the class names of those that have any. Pictures are not read."""
    with _reading(path), pq.ParquetFile(path) as file:
        schema, metadata = file.schema_arrow, file.metadata
        images = [column for column, field in enumerate(schema) if _holds_images(field.type)]
        image = (
            find_column(schema.names, options.file_column)
            if options.file_column
            else min(images, default=None)
        )
        if image is None or image not in images:
            raise UserError(f"{path} needs a column of image bytes. It has: {some(schema.names, 12)}.")
        # Other columns may be long, as captions and embeddings are, so they are read only to look for labels.
        roles = (*(options.label_columns or LABEL_COLUMNS), *SPLIT_HEADINGS, *GROUP_HEADINGS)
        found = [find_column(schema.names, role) for role in roles]
        has_label = any(column is not None for column in found[: -len(SPLIT_HEADINGS + GROUP_HEADINGS)])
        wanted = [
            name for c, name in enumerate(schema.names) if c not in images and (c in found or not has_label)
        ]
        table = file.read(wanted, use_threads=False)
    classes = _class_names(schema)
    optional = [name for name in schema.names if bare(name) in SPLIT_HEADINGS + GROUP_HEADINGS]
    columns = {
        name: _cells(table[name], classes.get(name, ()), "" if name in optional else NO_LABEL)
        if name in wanted
        else [""] * metadata.num_rows
        for name in schema.names
    }
    rows = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    return Shard(path, path.name, metadata, schema.names[image], np.cumsum([0, *rows])), columns, classes


def _cells(column: pa.ChunkedArray, classes: Sequence[str], null: str) -> list[str]:
    """As a table's text, with the names of `classes` in place of their numbers, unless those are flags."""
    values = column.to_pylist()
    lists = [value for value in values if isinstance(value, list)]
    names: dict[Any, str] = {-1: NO_LABEL} | dict(enumerate(classes))
    if (
        classes
        and len(classes) > 2
        and lists
        and all(len(one) == len(classes) and {*one} <= {0, 1} for one in lists)
    ):
        values = [value and list(compress(classes, value)) for value in values]
    elif classes:
        values = [[names.get(n, n) for n in v] if isinstance(v, list) else names.get(v, v) for v in values]
    return [null if value is None else cell_text(value) for value in values]


def _holds_images(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _class_names(schema: pa.Schema) -> dict[str, Sequence[str]]:
    """For each column of classes, or of lists of them, that the Hub's metadata gives names for."""
    with suppress(KeyError, TypeError, ValueError, AttributeError, IndexError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        items = {
            c: about[0] if isinstance(about, list) else about.get("feature", about)
            for c, about in features.items()
        }
        return {c: list(map(cell_text, about["names"])) for c, about in items.items() if "names" in about}
    return {}


def _split_of(path: Path, root: Path | None) -> int | None:
    parts = path.relative_to(root).parts if root else (path.name,)
    return next((split_id for part in reversed(parts) if (split_id := split_of(part)) is not None), None)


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
