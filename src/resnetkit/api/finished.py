"""A finished run, as its folder tells of it."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from resnetkit.support.errors import UserError
from resnetkit.support.files import write_text
from resnetkit.support.plain import to_json
from resnetkit.support.progress import Progress, importing
from resnetkit.training.folders import RunFolder

FORMAT = 1  # of result.json


@dataclass(frozen=True)
class Run:
    """A finished run. It stands for its folder, so `resnetkit.load(run)` gives the model."""

    run: Path
    data: str | None  # None if it came from Python
    recipe: str
    classes: list[str]
    split: str  # the data that the scores are on
    accuracy: float
    balanced_accuracy: float
    one_view_accuracy: float
    correct: int
    total: int
    seconds: float

    def __fspath__(self) -> str:
        return os.fspath(self.run)

    @property
    def interval(self) -> tuple[float, float]:
        """Where the accuracy on more such pictures lies, with 95% confidence."""
        from resnetkit.tasks.single_label import wilson_interval

        return wilson_interval(self.accuracy, self.total)

    @property
    def model(self) -> Path:
        return RunFolder(self.run).model

    @property
    def report(self) -> Path:
        return RunFolder(self.run).report


def write_result(folder: RunFolder, result: Mapping[str, Any]) -> None:
    """Store the fields of a `Run`, which marks the run as finished."""
    write_text(folder.result, to_json({"format": FORMAT, **result}))


def read_result(folder: RunFolder) -> Run:
    try:
        result = json.loads(folder.result.read_text(encoding="utf-8"))
        if result["format"] > FORMAT:
            raise UserError(f"{folder.result} is in a newer format. Upgrade resnetkit to read it.")
        return Run(folder.path, *(result[field.name] for field in fields(Run)[1:]))
    except (ValueError, TypeError, KeyError) as error:
        raise UserError(
            f"{folder.result} is damaged. Delete it, and resume to have it written again."
        ) from error


def needs_mending(folder: RunFolder, progress: Progress) -> bool:
    """Whether a finished run's model file is lost or damaged. Without a checkpoint, that is an error."""
    with importing(progress):
        from resnetkit.inference import model_file

    try:
        model_file.read(folder.model)
    except (UserError, OSError) as error:
        if not folder.checkpoint.exists():
            raise
        progress.note(f"{error} It will be written again from the checkpoint.")
        return True
    return False
