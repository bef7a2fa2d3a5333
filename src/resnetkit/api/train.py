"""`train` and `resume`. PyTorch loads only once the run's folder exists, so the earliest kill can resume."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from resnetkit.api.finished import Run, needs_mending, read_result
from resnetkit.data.sources.options import DataOptions
from resnetkit.support.console import ConsoleProgress
from resnetkit.support.errors import UserError
from resnetkit.support.progress import SILENT, Progress, importing
from resnetkit.support.shell import quoted
from resnetkit.training.config import Typed, flatten, laid_over, names_in, over_config, read_config
from resnetkit.training.folders import RunFolder, new_run
from resnetkit.training.inputs import Inputs
from resnetkit.training.stopping import LostContact, Stopped, on_signals, stop_now
from resnetkit.training.world import World, join_world

if TYPE_CHECKING:
    from torch import nn

type Module = nn.Module  # Evaluated only on demand, so `inspect.signature` needs no PyTorch.
Place = str | os.PathLike[str]
MAY_CHANGE_ON_RESUMING = ("device", "precision", "accelerate", "checkpoint_seconds")


def train(
    data: Any = None,
    *,
    out: Place | None = None,
    model: Place | Module | None = None,
    config: Place | None = None,
    progress: Progress | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> Run:
    """Train a classifier, and write its run folder: `out`, or a new one under ./runs.

    `data` is a name, a path, `(images, labels)`, a PyTorch data set, or a dict of splits of those two.
    `model` is a name, an earlier model, or any module of your own, which is trained in place.
    Any setting of config.toml can be a keyword, as in `recipe="paper", epochs=5`, or a key of `settings`.
    Both go over the file `config`. Among them are `file_column`, `label_column` and `class_depth`.
    """
    started = time.monotonic()
    with on_signals(stop_now), join_world() as world, ExitStack() as stack:
        shown = (progress or ConsoleProgress()) if world.leads else SILENT
        inputs = Inputs.of(data, model)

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
    model: Module | None = None,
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
        inputs = Inputs.of(data, model)

        def reopen() -> Typed | Run:
            changes = _allowed(flatten([*(settings or {}).items(), *options.items()]), folder)
            if not folder.config.is_file():
                raise UserError(f"There is no run in {folder.path}: it has no config.toml.")
            mending = folder.result.exists() and needs_mending(folder, shown)
            if mending or not folder.result.exists():
                stack.enter_context(folder.locked())
            if folder.result.exists() and not mending:  # perhaps only since a moment ago
                shown.note(f"The run in {folder.path} is already finished.")
                return read_result(folder)
            folder.sweep()
            stored = read_config(folder.config, shown, lambda: folder.set_aside(shown))
            typed = laid_over(flatten(stored.items()), changes | inputs.typed)
            return inputs.locate(
                typed, "This run's data came from Python: use resnetkit.resume(run, data=...)."
            )

        found = world.share(reopen)
        return found if isinstance(found, Run) else _carry_out(inputs, found, folder, world, shown, started)


def _allowed(changes: Typed, folder: RunFolder) -> Typed:
    """How the data is read may change too, since the checkpoint refuses other pictures or labels."""
    if fixed := [key for key in changes if key not in (*MAY_CHANGE_ON_RESUMING, *names_in(DataOptions))]:
        raise UserError(
            f"Resuming cannot change {fixed[0]}, only {', '.join(MAY_CHANGE_ON_RESUMING)}.\n"
            f"To start a new one like it, use: resnet train --config {quoted(folder.config)}"
        )
    return changes


def _carry_out(
    inputs: Inputs, typed: Typed, folder: RunFolder, world: World, progress: Progress, started: float
) -> Run:
    with _advising(folder, inputs.has_objects), world.in_contact():
        with importing(progress):
            from resnetkit.api.results import write_results
            from resnetkit.training.plans import plan
            from resnetkit.training.runs import train_model

        job = plan(inputs.data, typed, inputs.module, folder, world, progress)
        classifier = train_model(job)
        world.share(lambda: write_results(job, classifier, started))
        return world.share(lambda: read_result(folder))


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
