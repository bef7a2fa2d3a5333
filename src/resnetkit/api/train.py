"""`train` and `resume`. PyTorch loads only once the run's folder exists, so the earliest kill can resume."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from resnetkit.data.sources.named import NAMED
from resnetkit.support.console import ConsoleProgress
from resnetkit.support.errors import UserError
from resnetkit.support.progress import SILENT, Progress
from resnetkit.training.config import OWN_MODULE, Typed, flatten, over_config, read_config
from resnetkit.training.folders import RunFolder, new_run
from resnetkit.training.stopping import LostContact, Stopped, on_signals, stop_now
from resnetkit.training.world import World, join_world

if TYPE_CHECKING:
    from torch import nn

Place = str | os.PathLike[str]
MAY_CHANGE_ON_RESUMING = ("device", "precision", "accelerate", "checkpoint_seconds")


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
    def model(self) -> Path:
        return RunFolder(self.run).model

    @property
    def report(self) -> Path:
        return RunFolder(self.run).report


def train(
    data: Any = None,
    *,
    out: Place | None = None,
    model: "Place | nn.Module | None" = None,
    config: Place | None = None,
    progress: Progress | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> Run:
    """Train a classifier, and write its run folder: `out`, or a new one under ./runs.

    `data` is a name, a path, `(images, labels)`, a PyTorch data set, or a dict of splits of those two.
    `model` is a name, an earlier model, or any module of your own, which is trained in place.
    Any setting of config.toml can be a keyword, as in `recipe="paper", epochs=5`, or a key of `settings`.
    Both go over the file `config`.
    """
    started = time.monotonic()
    with on_signals(stop_now), join_world() as world, ExitStack() as stack:
        shown = (progress or ConsoleProgress()) if world.leads else SILENT
        inputs = _Inputs.of(data, model)

        def begin() -> tuple[RunFolder, Typed]:
            typed = flatten([*inputs.typed.items(), *(settings or {}).items(), *options.items()])
            if config is not None:
                typed = over_config(typed, Path(config), shown)
            typed = inputs.locate(typed, "Name the data to train on, such as: resnet train digits")
            place = None if out is None else Path(out).expanduser()
            return stack.enter_context(new_run(place, typed.get("data"), typed)), typed

        folder, typed = world.share(begin)
        return _carry_out(inputs, typed, folder, world, shown, started)


def resume(
    run: Place,
    *,
    data: Any = None,
    model: "nn.Module | None" = None,
    progress: Progress | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> Run:
    """Go on with the run in the folder `run`, to the weights that it would have reached unbroken.

    Give `data` if it has moved or came from Python, and `model` if the run trains a module of your own.
    Settings may change where and how it computes, such as `device="cpu"`, but not what.
    """
    started, folder = time.monotonic(), RunFolder(Path(run).expanduser())
    with on_signals(stop_now), join_world() as world, ExitStack() as stack:
        shown = (progress or ConsoleProgress()) if world.leads else SILENT
        inputs = _Inputs.of(data, model)

        def reopen() -> Typed | Run:
            changes = flatten([*(settings or {}).items(), *options.items()])
            if fixed := [key for key in changes if key not in MAY_CHANGE_ON_RESUMING]:
                raise UserError(
                    f"Resuming cannot change {fixed[0]}, only {', '.join(MAY_CHANGE_ON_RESUMING)}.\n"
                    f"To start a new one like it, use: resnet train --config {folder.config}"
                )
            if not folder.config.is_file():
                raise UserError(f"There is no run in {folder.path}: it has no config.toml.")
            finished = _is_finished(folder, shown)
            if not finished:
                stack.enter_context(folder.locked())
            if finished or _is_finished(folder, SILENT):  # perhaps only since a moment ago
                shown.note(f"The run in {folder.path} is already finished.")
                return _finished(folder)
            folder.sweep()
            typed = flatten(read_config(folder.config).items()) | changes | inputs.typed
            return inputs.locate(
                typed, "This run's data came from Python: use resnetkit.resume(run, data=...)."
            )

        found = world.share(reopen)
        return found if isinstance(found, Run) else _carry_out(inputs, found, folder, world, shown, started)


@dataclass(frozen=True)
class _Inputs:
    """The data and the model, each either as text that a config can hold or as a Python object."""

    typed: Typed
    data: Any
    module: Any

    @classmethod
    def of(cls, data: Any, model: Any) -> "_Inputs":
        typed: Typed = {}
        if isinstance(data, str | os.PathLike):
            typed["data"], data = os.fspath(data), None
        if isinstance(model, str | os.PathLike):
            typed["model"], model = os.fspath(model), None
        elif model is not None:
            if not hasattr(model, "state_dict") or isinstance(model, type):
                raise UserError(f"model must be a name, a path or a torch.nn.Module, not {model!r:.80}.")
            typed["model"] = OWN_MODULE + type(model).__name__
        return cls(typed, data, model)

    def locate(self, typed: Typed, if_no_data: str) -> Typed:
        """`typed` with its paths made absolute, so that the run can resume from any folder."""
        typed = {key: value for key, value in typed.items() if key != "data" or self.data is None}
        if self.data is None and "data" not in typed:
            raise UserError(if_no_data)
        for key in ("data", "model"):
            path = Path(str(typed.get(key, ""))).expanduser()
            if typed.get(key) and typed[key] not in NAMED and path.exists():
                typed[key] = os.path.abspath(path)  # noqa: PTH100 (links keep their names)
        return typed


def _carry_out(
    inputs: _Inputs, typed: Typed, folder: RunFolder, world: World, progress: Progress, started: float
) -> Run:
    with (
        _advising(folder, in_python=inputs.data is not None or inputs.module is not None),
        world.in_contact(),
    ):
        from resnetkit.api.results import write_results
        from resnetkit.training.plans import plan
        from resnetkit.training.runs import train_model

        job = plan(inputs.data, typed, inputs.module, folder, world, progress)
        classifier = train_model(job)
        world.share(lambda: write_results(job, classifier, started))
        return world.share(lambda: _finished(folder))


@contextmanager
def _advising(folder: RunFolder, in_python: bool) -> Iterator[None]:
    """Add how to resume to whatever ends a run that can go on."""
    how = folder.resume_command
    if in_python:
        how = f"resnetkit.resume({str(folder.path)!r}, ...), given the same data and model"
    try:
        yield
    except Stopped as stop:
        raise Stopped(f"{stop}\nTo go on, run: {how}", stop.number) from None
    except UserError as error:
        passing = isinstance(error, LostContact) or isinstance(error.__cause__, OSError)
        if not (passing and folder.checkpoint.exists()):
            raise
        raise type(error)(
            f"{error}\nThe last checkpoint is whole. Once that is mended, run: {how}"
        ) from error


def _is_finished(folder: RunFolder, progress: Progress) -> bool:
    """A run whose model file is lost or damaged is not, if its checkpoint can give that file again."""
    if not folder.result.exists():
        return False
    from resnetkit.inference import model_file

    try:
        model_file.read(folder.model)
    except (UserError, OSError) as error:
        if not folder.checkpoint.exists():
            raise
        progress.note(f"{error} It will be written again from the checkpoint.")
        return False
    return True


def _finished(folder: RunFolder) -> Run:
    try:
        result = json.loads(folder.result.read_text(encoding="utf-8"))
        return Run(folder.path, **{key: value for key, value in result.items() if key != "format"})
    except (ValueError, TypeError, AttributeError) as error:
        raise UserError(
            f"{folder.result} is damaged. Delete it, and resume to have it written again."
        ) from error
