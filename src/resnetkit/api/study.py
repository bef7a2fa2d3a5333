"""`resnet study`: one of the papers' experiments, as a page, figures and numbers."""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from resnetkit.api.loading import Model, load
from resnetkit.data import DataOptions, open_dataset
from resnetkit.data.sources.options import Columns
from resnetkit.gpu.switches import exactly
from resnetkit.inference import Classifier
from resnetkit.reports.studies import depth, gradients, identity, lesion, paths
from resnetkit.reports.studies.page import Finding, StudyReport, Verdict, study_page
from resnetkit.studies import settings as kinds
from resnetkit.studies.depth import study_depth
from resnetkit.studies.gradients import study_gradients
from resnetkit.studies.identity import study_identity
from resnetkit.studies.lesion import study_lesion
from resnetkit.studies.paths import study_paths
from resnetkit.studies.trained import models_to_study
from resnetkit.support.console import ConsoleProgress
from resnetkit.support.errors import UserError, unknown
from resnetkit.support.files import refuse_inside, write_text
from resnetkit.support.plain import to_json
from resnetkit.support.progress import Progress
from resnetkit.support.threads import keep_torch_to_quota
from resnetkit.support.validation import validated
from resnetkit.training.devices import choose_device

FORMAT = 1

# Each study's settings, the models that it takes, what measures, and what makes a report of the result.
STUDIES: dict[str, tuple[type, tuple[str, ...], Callable[..., Any], Callable[[Any], StudyReport]]] = {
    "depth": (kinds.DepthSettings, (), study_depth, depth.report),
    "gradients": (kinds.GradientSettings, (), study_gradients, gradients.report),
    "identity": (kinds.IdentitySettings, ("model", "plain"), study_identity, identity.report),
    "lesion": (kinds.LesionSettings, ("model", "plain"), study_lesion, lesion.report),
    "paths": (kinds.PathSettings, ("model",), study_paths, paths.report),
}


@dataclass(frozen=True)
class Study:
    """What `NAME.json` holds. `result` has every measurement, in the study's own dataclass."""

    study: str
    claim: str
    verdict: Verdict
    findings: list[Finding]
    page: Path
    seconds: float
    settings: Any
    result: Any
    format: int = FORMAT


def study(
    name: str,
    data: Any,
    out: str | os.PathLike[str] = "studies",
    *,
    file_column: str | int | None = None,
    label_column: Columns | None = None,
    class_depth: int | None = None,
    device: str = "auto",
    progress: Progress | None = None,
    **options: Any,
) -> Study:
    """Run depth, gradients, identity, lesion or paths, and write `NAME.html` and `NAME.json` in `out`.

    The options are those of the command, such as `depths=(20, 56)`, `seeds=3` or `model="runs/cifar10"`.
    """
    started, progress, folder = time.monotonic(), progress or ConsoleProgress(), Path(out)
    settings, models = _understood(name, options)
    data_options = DataOptions(file_column, label_column, class_depth, "single-label" if models else None)
    _check_folder(folder, data)
    _refuse_strangers(folder, name)
    keep_torch_to_quota()
    place = choose_device(device, progress)
    given = {role: load(model, device=str(place), progress=progress) for role, model in models.items()}
    preprocessing = next((classifier.preprocessing for classifier in given.values()), None)  # for its range
    dataset = open_dataset(data, preprocessing, progress, look_only=True, options=data_options)
    if {dataset.task, *(classifier.task.name for classifier in given.values())} != {"single-label"}:
        raise UserError("A study needs data and models with one class for each picture.")

    _, roles, measure, make_report = STUDIES[name]
    with exactly(place):
        if roles:
            trained = models_to_study(given, roles, dataset, settings.epochs, folder, place, progress)
            result = measure(**trained, settings=settings, progress=progress)
        elif name == "depth":
            result = measure(dataset, settings, folder, place, progress)
        else:
            result = measure(dataset, settings, place, progress)
    report = make_report(result)
    page, seconds = folder / f"{name}.html", round(time.monotonic() - started, 1)
    done = Study(name, report.claim, report.verdict, list(report.findings), page, seconds, settings, result)
    write_text(page.with_suffix(".json"), to_json(done))
    with progress.task("Drawing the page"):
        for key, chart in report.charts.items():
            write_text(folder / "figures" / f"{name}-{key}.svg", chart.svg)
        write_text(page, study_page(report, name, settings, result))
    return done


def _understood(name: str, options: dict[str, Any]) -> tuple[Any, dict[str, Model]]:
    """The study's settings and the models that were given. An option that would do nothing is refused."""
    if name not in STUDIES:
        raise unknown("study", name, STUDIES)
    kind, roles, *_ = STUDIES[name]
    options = {key: value for key, value in options.items() if value is not None}
    valid = [*roles, *(field.name for field in fields(kind))]
    if stranger := next((key for key in options if key not in valid), None):
        raise UserError(f"The {name} study has no --{stranger}. It takes --{', --'.join(valid)}.")
    models = {role: options.pop(role) for role in roles if role in options}
    if "model" in models and "epochs" in options:
        raise UserError("--epochs is for the network that a study trains when there is no --model.")
    if not all(isinstance(model, Classifier | str | os.PathLike) for model in models.values()):
        raise UserError(
            "A study needs a model's preprocessing too: give a run, a file, or what `load` returns."
        )
    return validated(kind, options, "option"), models


def _check_folder(out: Path, data: Any) -> None:
    """Refuse now what would fail after minutes of work."""
    existing = next(path for path in (out.absolute(), *out.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise UserError(f"Cannot write in {out}: {existing} is not a folder that takes new files.")
    refuse_inside(out, data, "study")


def _refuse_strangers(out: Path, name: str) -> None:
    """A study replaces its own earlier files, and no others that have their names."""
    record = out / f"{name}.json"
    with suppress(OSError, ValueError, TypeError, KeyError):
        if json.loads(record.read_bytes())["study"] == name:
            return
    for path in (record, out / f"{name}.html", *out.glob(f"figures/{name}-*.svg")):
        if path.exists():
            raise UserError(f"{path} exists, and is not from an earlier study. Choose another --out.")
