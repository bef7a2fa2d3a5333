"""Tensors and a JSON header in one safetensors file: written whole, checked when read, never pickled."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from resnetkit.support.errors import UserError
from resnetkit.support.files import atomic


class ForeignFile(UserError):
    """A sound safetensors file, but not of the kind that was asked for."""


def write_tensors(
    path: Path, kind: str, version: int, header: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> None:
    """Write a file of `kind`, such as "checkpoint", in that kind's format `version`."""
    # Copies, since safetensors takes neither channels-last nor tied weights.
    packed = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
    text = json.dumps(header)
    about = {"kind": kind, "version": version, "crc32": checksum(text, packed), "header": text}
    with atomic(path) as partial:
        partial.write_bytes(safetensors.torch.save(packed, {"resnetkit": json.dumps(about)}))


def read_tensors(path: Path, kind: str, version: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The header and tensors that `write_tensors` was given, or an error that says what the file is."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            about = json.loads((file.metadata() or {}).get("resnetkit", '{"kind": null}'))
            if about["kind"] != kind:
                raise ForeignFile(f"{path} is not a resnetkit {kind}.")
            if about["version"] > version:
                raise UserError(f"{path} is a {kind} in a newer format. Upgrade resnetkit to read it.")
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if checksum(about["header"], tensors) != about["crc32"]:
            raise ValueError("its checksum is wrong")
        return json.loads(about["header"]), tensors
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"The {kind} {path} is damaged ({error}).") from error


def checksum(header: str, tensors: Mapping[str, Tensor]) -> int:
    crc = zlib.crc32(header.encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), crc)
        crc = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, crc)
    return crc
