"""Reads the two formats that `torch.save` wrote before PyTorch 1.6, which `weights_only` refuses.

PyTorch's own reader of them is for trusted files, even with a restricted unpickler: a file can make it write
a patch to disk, or leave tensors unfilled. Here a pickle can only build the inert records below, and the
tensors are made from those afterwards.
"""

import pickle
import re
import struct
import tarfile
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
    rf"torch\.(cuda\.)?({'|'.join(_DTYPES)})Tensor|torch\._utils\._rebuild_(tensor|tensor_v2|parameter)"
    r"|torch\.nn\.parameter\.Parameter"
)
_TABLES = re.compile(r"collections\.(OrderedDict|Counter)")
# What training scripts save beside the weights: their arguments, scores from NumPy, a scheduler's state.
_PLAIN_DATA = re.compile(
    r"argparse\.Namespace|numpy\.(dtype|_?core\.multiarray\.scalar)|_codecs\.encode"
    r"|(builtins|__builtin__)\.(set|bytearray|complex)|torch\.(Size|device|b?float\d+)"
)


class _Record:
    """What a pickle gave to a constructor. `__setstate__` also keeps it from altering the class itself."""

    def __init__(self, *parts: Any) -> None:
        self.parts = parts

    def __setstate__(self, parts: Any) -> None:
        self.parts = parts


class _TensorRecord(_Record):
    """Its parts begin with a storage, offset, size and stride, or with the tensor that a parameter wraps."""


class _Table(dict[Any, Any]):
    def __setstate__(self, attributes: Any) -> None:
        """Drops a state dict's `_metadata`."""


class _Storage(NamedTuple):
    key: Any
    start: int = 0  # of a view, in elements


class _Unpickler(pickle._Unpickler):  # The one in C takes gigabytes for a single damaged index.
    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}"
        if found := _STORAGES.fullmatch(path):
            return _DTYPES[found[1]]
        for names, stand_in in ((_TENSORS, _TensorRecord), (_TABLES, _Table), (_PLAIN_DATA, _Record)):
            if names.fullmatch(path):
                return stand_in
        raise pickle.UnpicklingError(f"GLOBAL {path} is not allowed")  # in the words of `weights_only`


def read_legacy(file: IO[bytes]) -> Any:
    """The file's nested dicts, with their tensors. Damaged bytes raise nearly anything."""
    is_tar = file.read(262)[257:] == b"ustar"
    file.seek(0)
    content, storages = _read_tar(file) if is_tar else _read_stream(file)
    return _with_tensors(content, storages, set())


def _read_stream(file: IO[bytes]) -> tuple[Any, dict[Any, Tensor]]:
    """Five pickles (magic number, version, system, content, the storages' keys), and then the storages."""
    dtypes = {}

    def storage(reference: tuple[Any, ...]) -> Any:
        if reference[0] == "module":  # a class with its source, which `find_class` has judged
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
            tensors[key] = _TensorRecord(views.get(storage, _Storage(storage)), offset, size, stride)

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
    return torch.frombuffer(data, dtype=dtype).clone() if data else torch.empty(0, dtype=dtype)


def _with_tensors(value: Any, storages: dict[Any, Tensor], seen: set[int]) -> Any:
    """`as_strided` refuses a tensor that reaches outside its storage."""
    if isinstance(value, _TensorRecord):
        if isinstance(value.parts[0], _TensorRecord):
            return _with_tensors(value.parts[0], storages, seen)
        storage, offset, size, stride = value.parts[:4]
        return storages[storage.key].as_strided(size, stride, storage.start + offset)
    if isinstance(value, dict) and id(value) not in seen:
        seen.add(id(value))
        value.update({key: _with_tensors(item, storages, seen) for key, item in value.items()})
    return value
