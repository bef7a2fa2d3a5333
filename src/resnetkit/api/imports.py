"""`resnet import`: a model file from someone else's checkpoint."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from resnetkit.inference.classifier import Classifier
from resnetkit.inference.importing.configs import weights_in
from resnetkit.inference.importing.converting import from_checkpoint
from resnetkit.inference.model_file import FILE_NAME
from resnetkit.runs.folder import RunFolder
from resnetkit.support.console import ConsoleProgress
from resnetkit.support.errors import UserError
from resnetkit.support.files import refuse_existing
from resnetkit.support.progress import Progress


@dataclass(frozen=True)
class Imported:
    path: Path
    classifier: Classifier
    assumptions: list[str]  # what neither the tensors nor the caller said


def import_checkpoint(
    checkpoint: str | PathLike[str],
    out: str | PathLike[str],
    *,
    model: str | None = None,
    classes: Sequence[str] | None = None,
    task: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> Imported:
    """Convert the ResNet in a PyTorch or safetensors checkpoint. No code in it runs.

    `task` says what the outputs mean: by default "single-label", or else "multi-label" or "regression".
    A field of the architecture or the preprocessing, such as `mean`, `size` or `stride_first`, can be a
    keyword or a key of `settings`. So can `skip`, the names of what is no part of the network, and
    `head_relu`, whether a ReLU lies between the head's layers.
    """
    source, path = weights_in(Path(checkpoint)), Path(out)
    if path.exists() and source.exists() and path.samefile(source):
        raise UserError(f"{path} is the checkpoint itself. Give the model file another name.")
    if path.name == FILE_NAME and RunFolder(path.parent).config.exists():
        raise UserError(f"{path} belongs to a run, which is never overwritten. Choose another place.")
    refuse_existing(path, overwrite)
    given = {key: value for key, value in {**(settings or {}), **options}.items() if value is not None}
    given |= {"task": task} if task else {}
    progress = progress or ConsoleProgress()
    with progress.task("Converting"):
        classifier, assumptions = from_checkpoint(source, model, classes, given, progress)
        classifier.save(path)
    return Imported(path, classifier, assumptions)
