"""A finished run, as its folder tells of it."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from resnetkit.runs.folder import RunFolder
from resnetkit.support.errors import UserError
from resnetkit.support.files import write_text
from resnetkit.support.plain import to_json
from resnetkit.support.progress import Progress, importing

FORMAT = 2


@dataclass(frozen=True)
class Run:
    """A finished run. It stands for its folder, so `resnetkit.load(run)` gives the model.

    Each of its `scores` is an attribute too: `accuracy`, `interval`, `balanced_accuracy`, `correct` and
    `one_view_accuracy` for single labels, and `mean_average_precision` or `mean_absolute_error` otherwise.
    """

    run: Path
    data: str | None  # None if it came from Python
    recipe: str
    task: str
    classes: list[str]
    split: str  # the data that the scores are on
    total: int
    seconds: float
    scores: dict[str, Any]
    notes: list[str] = field(repr=False)  # what the run said on its way

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["scores"][name]
        except KeyError:
            raise AttributeError(f"This run has no {name!r}.") from None

    def __fspath__(self) -> str:
        return os.fspath(self.run)

    def summary(self) -> dict[str, Any]:
        """The fields and the scores side by side, as `--json` prints them."""
        return {key: value for key, value in vars(self).items() if key != "scores"} | self.scores

    @property
    def model(self) -> Path:
        return RunFolder(self.run).model

    @property
    def report(self) -> Path:
        return RunFolder(self.run).report


def write_result(run: Run) -> None:
    """This file marks the run as finished."""
    stored = {key: value for key, value in run.summary().items() if key != "run"}
    write_text(RunFolder(run.run).result, to_json({"format": FORMAT, **stored}))


def read_result(folder: RunFolder) -> Run:
    try:
        stored = json.loads(folder.result.read_text(encoding="utf-8"))
        if (version := stored.pop("format")) > FORMAT:
            raise UserError(f"{folder.result} is in a newer format. Upgrade resnetkit to read it.")
        if version == 1:  # It knew single labels only.
            from resnetkit.tasks.single_label import wilson_interval

            interval = wilson_interval(stored["accuracy"], stored["total"])
            stored |= {"task": "single-label", "interval": interval, "notes": []}
        names = ("data", "recipe", "task", "classes", "split", "total", "seconds", "notes")
        facts = {name: stored.pop(name) for name in names}
        scores = {key: tuple(value) if key == "interval" else value for key, value in stored.items()}
        return Run(folder.path, scores=scores, **facts)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise UserError(f"{folder.result} is damaged. Delete it, and resume to write it again.") from error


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
