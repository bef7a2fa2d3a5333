"""All that a checkpoint from elsewhere holds, under dotted names. No code in the file runs."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
from torch import Tensor

from resnetkit.data.sources.walking import natural
from resnetkit.inference.importing.pickles import Pickled, Record, read_pickled
from resnetkit.support.errors import UserError

_MODULE_PARTS = ("_parameters", "_buffers", "_modules")


class Module(NamedTuple):
    """One of a model that was saved whole."""

    kind: str  # such as Conv2d
    settings: dict[str, Any]


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, Tensor] = field(default_factory=dict)  # in the order in which they were saved
    modules: dict[str, Module] = field(default_factory=dict)
    collections: dict[str, list[Any] | dict[Any, Any]] = field(default_factory=dict)
    numbers: dict[str, int] = field(default_factory=dict)  # the whole ones, such as a script's arguments


def read_checkpoint(path: Path) -> Checkpoint:
    """A PyTorch or safetensors file."""
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    with path.open("rb") as file:
        start = file.read(32)
        if start.startswith(b"version https://git-lfs"):
            raise UserError(f"{path} only points to its weights. Fetch them with `git lfs pull`.")
        is_safetensors = start[8:9] == b"{"
        file.seek(0)
        try:
            checkpoint = _from_safetensors(path) if is_safetensors else _flattened(read_pickled(file))
            return replace(checkpoint, tensors=_without_hooks(checkpoint.tensors))
        except MemoryError as error:
            raise UserError(f"{path} is damaged, or too large for the memory.") from error
        except Exception as error:  # damaged bytes make an unpickler raise nearly anything
            raise UserError(
                f"{path} is damaged, cut off, or was written by neither torch.save nor safetensors."
            ) from error


def _without_hooks(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Pruning keeps a weight as two factors, and the profiler thop leaves its counts in every module."""
    plain = {}
    for name, tensor in tensors.items():
        stem, _, ending = name.rpartition("_")
        if ending in ("orig", "mask") and {f"{stem}_orig", f"{stem}_mask"} <= tensors.keys():
            plain[stem] = tensors[f"{stem}_orig"] * tensors[f"{stem}_mask"]
        elif name.rpartition(".")[2] not in ("total_ops", "total_params"):
            plain[name] = tensor
    return plain


def _from_safetensors(path: Path) -> Checkpoint:
    """The format keeps no order, so that of the names stands in."""
    with safetensors.safe_open(path, "pt") as file:
        checkpoint = Checkpoint(
            {name: file.get_tensor(name).clone() for name in sorted(file.keys(), key=natural)}
        )
        for key, text in (file.metadata() or {}).items():
            with suppress(ValueError):
                if isinstance(value := json.loads(text), list | dict):
                    checkpoint.collections[key] = value
    return checkpoint


def _flattened(pickled: Pickled) -> Checkpoint:
    checkpoint, seen = Checkpoint(), set[int]()

    def visit(name: str, value: Any) -> None:
        if (tensor := pickled.tensor(value)) is not None:
            checkpoint.tensors.setdefault(name, tensor)
        elif type(value) is int:
            checkpoint.numbers[name] = value
        elif isinstance(value, dict | list | tuple) and id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, Record) and "training" in (settings := _attributes(value)):
                checkpoint.modules[name] = Module(value.kind.rpartition(".")[2], settings)
            if collection := _collection(value):
                checkpoint.collections[name] = collection
            for key, part in _parts(value):
                visit(f"{name}.{key}" if name else str(key), part)

    visit("", pickled.content)
    return checkpoint


def _attributes(record: Record) -> dict[str, Any]:
    return record.state if isinstance(record.state, dict) else {}


def _parts(value: dict[Any, Any] | list[Any] | tuple[Any, ...]) -> Iterator[tuple[Any, Any]]:
    """A module's are named as in its state dict."""
    if not isinstance(value, dict):
        yield from enumerate(value)
        return
    yield from ((key, part) for key, part in value.items() if isinstance(key, str | int))
    if isinstance(value, Record):
        yield from enumerate(value.members)
        attributes = _attributes(value)
        for key in _MODULE_PARTS:
            yield from attributes.get(key, {}).items()
        yield from ((key, part) for key, part in attributes.items() if key not in _MODULE_PARTS)


def _collection(value: dict[Any, Any] | list[Any] | tuple[Any, ...]) -> list[Any] | dict[Any, Any]:
    if not isinstance(value, Record):
        return value if isinstance(value, dict) else [*map(_unwrapped, value)]
    if value.kind.endswith("multiarray._reconstruct"):
        return _array_of_names(*value.state[-3:])
    return value.members or dict(value)


def _unwrapped(value: Any) -> Any:
    """Hydra's configurations keep each value in a node."""
    return _attributes(value).get("_val", value) if isinstance(value, Record) else value


def _array_of_names(dtype: Record, _is_fortran: bool, data: Any) -> list[Any]:
    """NumPy's, as scikit-learn's label encoder has them."""
    if isinstance(data, list):
        return data
    code = dtype.arguments[0]
    if code[0] != "U" or not (length := int(code[1:])):
        return []
    raw = data.arguments[0].encode("latin1") if isinstance(data, Record) else data
    text = raw.decode("utf-32-le", "replace")
    return [text[start : start + length].rstrip("\0") for start in range(0, len(text), length)]
