"""`resnet predict`: answers for files and folders, as they come."""

import csv
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

from resnetkit.api.loading import Model, load
from resnetkit.inference.confidence import DEFAULT_THRESHOLDS, Thresholds
from resnetkit.inference.prediction import Prediction
from resnetkit.support.console import ConsoleProgress
from resnetkit.support.errors import UserError
from resnetkit.support.files import atomic, refuse_existing
from resnetkit.support.progress import Progress
from resnetkit.support.text import printable

_FORMULA_STARTS = ("=", "+", "-", "@")


def predict(
    model: Model,
    inputs: Any,
    *,
    top: int = 1,
    threshold: float = DEFAULT_THRESHOLDS.probability,
    familiarity: float = DEFAULT_THRESHOLDS.familiarity,
    csv: str | PathLike[str] | None = None,
    device: str = "auto",
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Iterator[Prediction]:
    """Yield an answer for each picture. The `csv` file appears once the last has been yielded."""
    progress = progress or ConsoleProgress()
    thresholds = Thresholds(threshold, familiarity)
    if csv is not None and Path(csv).suffix.lower() != ".csv" and Path(csv).exists():
        raise UserError(f"{csv} exists and is not a .csv file, so it is not overwritten with the answers.")
    refuse_existing(csv, overwrite)
    classifier = load(model, device=device, progress=progress)
    answers = classifier.stream(inputs, top, thresholds, progress)
    return answers if csv is None else _saved(answers, Path(csv), min(top, len(classifier.classes)))


def _saved(answers: Iterable[Prediction], path: Path, top: int) -> Iterator[Prediction]:
    """An earlier file is replaced only by one that holds an answer."""
    answered, error = False, None
    with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        for answer in written_as_csv(answers, file, top):
            answered |= answer.error is None
            error = error or (answer.error and f" {answer.path}: {answer.error}.")
            yield answer
        if not answered and path.exists():
            raise UserError(f"No picture could be read, so {path} is left as it was.{error or ''}")


def written_as_csv(answers: Iterable[Prediction], file: TextIO, top: int) -> Iterator[Prediction]:
    """Pass `answers` on, with a row written for each."""
    runners_up = [f"{column}_{rank}" for rank in range(2, top + 1) for column in ("label", "probability")]
    columns = ["path", "label", "probability", "unsure", "reason", *runners_up, "error"]
    writer = csv.DictWriter(file, columns, lineterminator="\n")
    writer.writeheader()
    for answer in answers:
        row = {"path": _text(answer.path), "error": _text(answer.error)}
        if answer.error is None:
            row |= {"unsure": str(answer.unsure).lower(), "reason": answer.reason or ""}
        for rank, (label, probability) in enumerate(answer.top, start=1):
            suffix = f"_{rank}" if rank > 1 else ""
            row |= {f"label{suffix}": _text(label), f"probability{suffix}": f"{probability:.6f}"}
        writer.writerow(row)
        yield answer


def _text(value: str | None) -> str:
    """A cell that a spreadsheet shows as text and does not compute."""
    text = printable(value or "")
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
