"""The model file: safetensors with one JSON description. `docs/formats.md` specifies it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field
from torch import Tensor

from resnetkit.data import Preprocessing
from resnetkit.inference.prediction.confidence import UNCALIBRATED_THRESHOLD
from resnetkit.inference.prediction.views import Views
from resnetkit.models import Architecture
from resnetkit.support.errors import UserError
from resnetkit.support.plain import plain
from resnetkit.support.shell import quoted
from resnetkit.support.tensor_files import ForeignFile, read_tensors, write_tensors
from resnetkit.support.validation import validated
from resnetkit.tasks.choosing import StoredTask

KIND, FORMAT = "model file", 2
FILE_NAME = "model.safetensors"
_PYTORCH_SUFFIXES = (".pt", ".pth", ".th", ".bin", ".ckpt", ".tar")


@dataclass(frozen=True)
class Description:
    architecture: Architecture | None  # None for a module of the user's own
    module: str  # the class of the network, for messages: it is never imported
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    views: Views
    task: StoredTask
    stated_classes: bool = False
    threshold: Annotated[float, Field(ge=0, le=1)] = UNCALIBRATED_THRESHOLD


def write(path: Path, description: Description, tensors: Mapping[str, Tensor]) -> None:
    write_tensors(path, KIND, FORMAT, plain(description), tensors)


def read(path: Path) -> tuple[Description, dict[str, Tensor]]:
    """The whole of an undamaged file, or an error that says what is wrong with it."""
    try:
        header, tensors = read_tensors(path, KIND, FORMAT)
    except UserError as error:
        if isinstance(error, ForeignFile) or path.suffix in _PYTORCH_SUFFIXES:
            raise UserError(
                f"{path} is not a resnetkit model file.\n"
                f"To convert a checkpoint from elsewhere, run: resnet import {quoted(path)} --out FILE"
            ) from error
        raise
    return validated(Description, _migrated(header), f"field of {path}:"), tensors


def _migrated(header: dict[str, Any]) -> dict[str, Any]:
    """A file from before there were tasks is single-label. Its temperature is null if it is uncalibrated."""
    if "task" not in header:
        header["task"] = {"name": "single-label", "temperature": header.pop("temperature", None) or 1.0}
    return header
