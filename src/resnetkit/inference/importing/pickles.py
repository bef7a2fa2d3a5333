"""Reads the three formats that `torch.save` has written, whatever Python objects they name.

Nothing is imported or called: each object becomes an inert `Record`, and tensors are made from those
afterwards. `weights_only` would refuse a whole file for one path among its arguments, and any file from
before PyTorch 1.6.
"""

import io
import pickle
import re
import struct
import tarfile
import zipfile
from collections.abc import Callable
from functools import cache
from pathlib import PurePosixPath
from typing import IO, Any, NamedTuple

import torch
from torch import Tensor

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_DTYPES = {
    "Double": torch.float64,
    "Float": torch.float32,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Long": torch.int64,
    "Int": torch.int32,
    "Short": torch.int16,
    "Char": torch.int8,
    "Byte": torch.uint8,
    "Bool": torch.bool,
}
_STORAGES = re.compile(rf"torch\.(?:cuda\.)?({'|'.join(_DTYPES)})Storage")
_TENSORS = re.compile(
    rf"torch\.(cuda\.)?({'|'.join(_DTYPES)})Tensor|torch\.nn\.parameter\.Parameter"
    r"|torch\._utils\._rebuild_(tensor(_v2)?|parameter(_with_state)?|device_tensor_from_cpu_tensor)"
)
_SUBCLASSED_TENSOR = re.compile(r"(torch\._tensor|fastai\.torch_core)\._rebuild_from_type(_v2)?")
_MOST_PACKED = 100  # weights hardly shrink in a zip file
_MOST_REPEATED = 2**20  # numbers in a tensor that is larger than its storage


class Record(dict[Any, Any]):
    """Stands in for any object, class or function. It keeps what the pickle gave it, and does nothing."""

    kind = ""  # such as torch.nn.modules.conv.Conv2d
    arguments: tuple[Any, ...]
    members: list[Any]  # of a list or a set
    state: Any

    def __new__(cls, *arguments: Any, **_: Any) -> Any:
        record = super().__new__(cls if isinstance(cls, type) else Record)
        record.arguments, record.members, record.state = arguments, [], None
        return record

    def __init__(self, *arguments: Any) -> None:
        if self.kind == "collections.OrderedDict":  # Python 2 passed its items
            self.update(*arguments)

    def __call__(self, *arguments: Any) -> Record:
        return Record(*arguments)

    def __setstate__(self, state: Any) -> None:
        """Also keeps a pickle from setting attributes, here or on the class."""
        self.state = state

    def append(self, member: Any) -> None:
        self.members.append(member)

    add = append
    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__


class Pickled(NamedTuple):
    content: Any
    storage: Callable[[Any], Tensor]  # by its key

    def tensor(self, value: Any) -> Tensor | None:
        """The tensor that `value` stands for. `as_strided` refuses one that reaches outside its storage."""
        if isinstance(value, Record) and _SUBCLASSED_TENSOR.fullmatch(value.kind):
            rebuild, _, arguments = value.arguments[:3]
            value = rebuild(*arguments)
        if not isinstance(value, Record) or not _TENSORS.fullmatch(value.kind):
            return None
        parts = value.arguments or value.state
        if isinstance(parts[0], Record):  # a parameter
            return self.tensor(parts[0])
        stored, offset, size, stride = parts[:4]
        storage = self.storage(stored.key)
        tensor = storage.as_strided(size, stride, stored.start + offset)
        if tensor.numel() > max(len(storage), _MOST_REPEATED):
            raise ValueError("a tensor is far larger than its storage")
        return tensor


class _Storage(NamedTuple):
    key: Any
    start: int = 0  # of a view, in elements


class _Unpickler(pickle._Unpickler):  # The one in C takes gigabytes for a single damaged index.
    def find_class(self, module: str, name: str) -> Any:
        if found := _STORAGES.fullmatch(kind := f"{module}.{name}"):
            return _DTYPES[found[1]]
        return type("Record", (Record,), {"kind": kind})


def read_pickled(file: IO[bytes]) -> Pickled:
    """`file` must stay open while tensors are asked for. Damaged bytes raise nearly anything."""
    start, size = file.read(262), file.seek(0, io.SEEK_END)
    file.seek(0)
    if start.startswith(b"PK\x03\x04"):
        return _read_zip(zipfile.ZipFile(file), size)
    content, storages = _read_tar(file) if start[257:] == b"ustar" else _read_stream(file)
    return Pickled(content, storages.__getitem__)


def _read_zip(archive: zipfile.ZipFile, size: int) -> Pickled:
    """One pickle, and a member for each storage."""
    if sum(member.file_size for member in archive.infolist()) > _MOST_PACKED * size:
        raise ValueError("it unpacks to far more than weights do")
    for member in archive.infolist():
        member.CRC = member.CRC or None  # type: ignore[assignment]  # torch.save can be told to write none
    names = archive.namelist()
    folder = PurePosixPath(min((name for name in names if name.endswith("/data.pkl")), key=len)).parent
    is_swapped = f"{folder}/byteorder" in names and archive.read(f"{folder}/byteorder") == b"big"
    dtypes = {}

    def refer(reference: tuple[Any, ...]) -> _Storage:
        _, dtype, key, *_ = reference
        dtypes[key] = dtype
        return _Storage(key)

    @cache
    def storage(key: str) -> Tensor:
        numbers = _numbers(bytearray(archive.read(f"{folder}/data/{key}")), dtypes[key])
        if is_swapped:
            numbers.untyped_storage().byteswap(numbers.dtype)
        return numbers

    return Pickled(_unpickle(io.BytesIO(archive.read(f"{folder}/data.pkl")), refer), storage)


def _read_stream(file: IO[bytes]) -> tuple[Any, dict[Any, Tensor]]:
    """Five pickles (magic number, version, system, content, the storages' keys), and then the storages."""
    dtypes = {}

    def storage(reference: tuple[Any, ...]) -> Any:
        if reference[0] == "module":  # a class with its source
            return reference[1]
        _, dtype, key, _device, _count, view = reference
        dtypes[key] = dtype
        return _Storage(key, view[1] if view else 0)

    if _unpickle(file) != _MAGIC_NUMBER:
        raise pickle.UnpicklingError("not written by torch.save")
    _version, _system, content, keys = (_unpickle(file, storage) for _ in range(4))
    return content, {key: _read_storage(file, dtypes[key]) for key in keys}


def _read_tar(file: IO[bytes]) -> tuple[Any, dict[Any, Tensor]]:
    """The first format, in which torchvision's first weights came. Nothing is extracted to disk."""
    storages, tensors = {}, {}
    with tarfile.open(fileobj=file, mode="r:") as archive:
        part: Any = archive.extractfile("storages")
        for _ in range(_unpickle(part)):
            key, _device, dtype = _unpickle(part)
            storages[key] = _read_storage(part, dtype)
        views = {key: _Storage(whole, start) for key, whole, start, _count in _unpickle(part)}

        part = archive.extractfile("tensors")
        for _ in range(_unpickle(part)):
            key, storage, _kind = _unpickle(part)
            (rank,) = struct.unpack("<i4x", part.read(8))
            size, stride, (offset,) = (_read_integers(part, count) for count in (rank, rank, 1))
            tensors[key] = Record(views.get(storage, _Storage(storage)), offset, size, stride)
            tensors[key].kind = "torch._utils._rebuild_tensor"

        part = archive.extractfile("pickle")
        return _unpickle(part, lambda key: key[0] if isinstance(key, tuple) else tensors[int(key)]), storages


def _unpickle(file: IO[bytes], persistent_load: Any = None) -> Any:
    unpickler = _Unpickler(file, encoding="latin1")  # Python 2's strings may hold any bytes.
    unpickler.persistent_load = persistent_load  # type: ignore[method-assign]
    return unpickler.load()


def _read_integers(file: IO[bytes], count: int) -> tuple[int, ...]:
    return struct.unpack(f"<{count}q", file.read(8 * count))


def _read_storage(file: IO[bytes], dtype: torch.dtype) -> Tensor:
    (count,) = _read_integers(file, 1)
    data = bytearray(file.read(count * dtype.itemsize))
    if len(data) != count * dtype.itemsize:
        raise EOFError
    return _numbers(data, dtype)


def _numbers(data: bytearray, dtype: torch.dtype) -> Tensor:
    return torch.frombuffer(data, dtype=dtype).clone() if data else torch.empty(0, dtype=dtype)
