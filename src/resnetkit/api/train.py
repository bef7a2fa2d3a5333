"""`train` and `resume`. PyTorch loads only once the run's folder exists, so the earliest kill can resume."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from resnetkit.data.sources.options import DataOptions
from resnetkit.runs.config_file import read_config
from resnetkit.runs.folder import RunFolder, new_run
from resnetkit.runs.inputs import Inputs
from resnetkit.runs.notes import Notes
from resnetkit.runs.overrides import Overrides, names_in
from resnetkit.runs.result import Run, needs_mending, read_result
from resnetkit.support.console import ConsoleProgress
from resnetkit.support.errors import UserError
from resnetkit.support.progress import SILENT, Progress, importing
from resnetkit.support.shell import quoted
from resnetkit.training.processes import ALONE, ProcessGroup, is_distributed
from resnetkit.training.stopping import LostContact, Stopped, on_signals, stop_now

if TYPE_CHECKING:
    from torch import nn

    from resnetkit.training import callbacks, step

# These are evaluated only on demand, so `inspect.signature` needs no PyTorch.
type Module = nn.Module
type Loss = step.Loss
type Callback = callbacks.Callback
Place = str | os.PathLike[str]
MAY_CHANGE_ON_RESUMING = ("device", "precision", "accelerate", "checkpoint_seconds", "log")


def train(
    data: Any = None,
    *,
    out: Place | None = None,
    model: Place | Module | None = None,
    config: Place | None = None,
    loss: Loss | None = None,
    callbacks: Sequence[Callback] = (),
    progress: Progress | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> Run:
    """Train a model, and write its run folder: `out`, or a new one under ./runs.

    `data` is a name, a path, `(images, labels)`, a PyTorch data set, or a dict of splits of those two.
    `model` is a name, an earlier model, or any module of your own, which is trained in place.
    `loss(outputs, targets)` takes the place of the task's own, and each `Callback` hears of the steps.
    Any setting of config.toml can be a keyword, as in `recipe="paper", epochs=5`, or a key of `settings`.
    Both go over the file `config`.
    """
    inputs, started = Inputs(data, model, loss, callbacks), time.monotonic()
    with _session(progress) as (processes, shown), ExitStack() as stack:

        def begin() -> tuple[RunFolder, Overrides]:
            overrides = Overrides.of(inputs.names(), settings or {}, options)
            if config is not None:
                overrides = overrides.over_file(Path(config), shown)
            overrides = inputs.completing(
                overrides, "Name the data to train on, such as: resnet train digits"
            )
            place = None if out is None else Path(out).expanduser()
            return stack.enter_context(new_run(place, overrides.text("data"), overrides.values)), overrides

        folder, overrides = processes.share(begin)
        return _run(inputs, overrides, folder, processes, Notes(shown), started)


def resume(
    run: Place,
    *,
    data: Any = None,
    model: Module | None = None,
    loss: Loss | None = None,
    callbacks: Sequence[Callback] = (),
    progress: Progress | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> Run:
    """Go on with the run in the folder `run`, to the weights that it would have reached unbroken.

    Give `data` if it has moved or came from Python, and `model` and `loss` if they are your own.
    Settings may change where and how it computes, such as `device="cpu"`, but not what.
    """
    inputs, started = Inputs(data, model, loss, callbacks), time.monotonic()
    folder = RunFolder(Path(run).expanduser())
    with _session(progress) as (processes, shown), ExitStack() as stack:

        def reopen() -> Overrides | Run:
            changes = Overrides.of(settings or {}, options)
            _check_changes(changes, folder)
            mending = folder.result.exists() and needs_mending(folder, shown)
            if mending or not folder.result.exists():
                stack.enter_context(folder.locked())
            if folder.result.exists() and not mending:  # Another process may have finished it a moment ago.
                shown.note(f"The run in {folder.path} is already finished.")
                return read_result(folder)
            folder.sweep()
            stored = Overrides.of(read_config(folder.config, shown, lambda: folder.set_aside(shown)))
            overrides = Overrides.of(changes.values, inputs.names()).over(stored)
            return inputs.completing(
                overrides, "This run's data came from Python: use resnetkit.resume(run, data=...)."
            )

        found = processes.share(reopen)
        if isinstance(found, Run):
            return found
        return _run(inputs, found, folder, processes, Notes(shown), started)


def _run(
    inputs: Inputs,
    overrides: Overrides,
    folder: RunFolder,
    processes: ProcessGroup,
    notes: Notes,
    started: float,
) -> Run:
    """Open, resolve, fit, finish. A stored config has every setting, so it resolves to itself."""
    with _advising(folder, inputs.needs_python), processes.in_contact():
        with importing(notes):
            from resnetkit.api.results import finish
            from resnetkit.runs.fit import fit
            from resnetkit.runs.folds import cross_validate
            from resnetkit.runs.opening import open_run
            from resnetkit.runs.resolve import resolve

        module, resuming = inputs.module, folder.has_begun()
        dataset, recipe, device = open_run(
            overrides, inputs.data_object, module, folder.path, processes, notes
        )

        config, dataset = resolve(overrides, recipe, dataset, module, device, processes, notes, resuming)

        fit_here = partial(fit, device=device, processes=processes, notes=notes, loss=inputs.loss)
        folds = cross_validate(fit_here, config, dataset, folder, processes, notes)
        fitted = fit_here(config, dataset, folder, callbacks=inputs.callbacks)

        return processes.share(lambda: finish(fitted, dataset, config, folder, notes, started, folds))


@contextmanager
def _session(progress: Progress | None) -> Iterator[tuple[ProcessGroup, Progress]]:
    """Meet the other processes that `torchrun` started, if there are any. Only the leader shows progress."""
    with on_signals(stop_now), ExitStack() as stack:
        processes = ALONE
        if is_distributed():
            from resnetkit.training.distributed import join_group

            processes = stack.enter_context(join_group())
        yield processes, (progress or ConsoleProgress()) if processes.leads else SILENT


def _check_changes(changes: Overrides, folder: RunFolder) -> None:
    """How the data is read may change too, since the checkpoint refuses other pictures or labels."""
    if "recall" in changes.values:
        raise UserError(
            f"To change the recall, finish the run and use: resnet calibrate {quoted(folder.path)}"
        )
    if fixed := list(changes.without(*MAY_CHANGE_ON_RESUMING, *names_in(DataOptions)).values):
        raise UserError(
            f"Resuming cannot change {fixed[0]}, only {', '.join(MAY_CHANGE_ON_RESUMING)}.\n"
            f"To start a new one like it, use: resnet train --config {quoted(folder.config)}"
        )
    if not folder.config.is_file():
        raise UserError(f"There is no run in {folder.path}: it has no config.toml.")


@contextmanager
def _advising(folder: RunFolder, in_python: bool) -> Iterator[None]:
    """Add how to resume to whatever ends a run that can go on."""
    how = folder.resume_command
    if in_python:
        how = f"resnetkit.resume({str(folder.path)!r}, ...), given the same data, model and loss"
    try:
        yield
    except Stopped as stop:
        raise Stopped(f"{stop}\nTo go on, run: {how}", stop.number) from None
    except UserError as error:
        passing = isinstance(error, LostContact) or isinstance(error.__cause__, OSError)
        if not (passing and folder.has_begun()):
            raise
        raise type(error)(
            f"{error}\nThe last checkpoint is whole. Once that is mended, run: {how}"
        ) from error
