"""`resnet predict`: answers for files and folders."""

from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

from resnetkit.api.loading import Model, load
from resnetkit.inference.prediction.confidence import DEFAULT_THRESHOLDS, Thresholds
from resnetkit.inference.prediction.streaming import Prediction, sources_of
from resnetkit.reports.predictions import csv_columns, written_as_csv
from resnetkit.support.console import ConsoleProgress
from resnetkit.support.errors import UserError
from resnetkit.support.files import atomic, refuse_existing
from resnetkit.support.progress import Progress


def predict(model: Model, inputs: Any, **options: Any) -> list[Prediction]:
    """An answer for each picture, in order. The `options` are those of `stream_predictions`."""
    return list(stream_predictions(model, inputs, **options))


def stream_predictions(
    model: Model,
    inputs: Any,
    *,
    top: int = 1,
    threshold: float | None = None,
    familiarity: float = DEFAULT_THRESHOLDS.familiarity,
    csv: str | PathLike[str] | TextIO | None = None,
    file_column: str | int | None = None,
    device: str = "auto",
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Iterator[Prediction]:
    """Yield each picture's answer as soon as it is known.

    `inputs` is a file, a folder, a table, bytes, a Pillow image, an array, a batch, or a list of these.
    `csv` is an open text file, or the path of one that appears once the last answer has been yielded.
    """
    progress = progress or ConsoleProgress()
    thresholds = Thresholds(threshold, familiarity)
    if isinstance(csv, str | PathLike):
        if Path(csv).suffix.lower() != ".csv" and Path(csv).exists():
            raise UserError(
                f"{csv} exists and is not a .csv file, so it is not overwritten with the answers."
            )
        refuse_existing(csv, overwrite)
    classifier = load(model, device=device, progress=progress)
    answers = classifier.stream(sources_of(inputs, file_column), top, thresholds, progress)
    if csv is None:
        return answers
    columns = csv_columns(classifier.task.name, classifier.classes, top)
    if isinstance(csv, str | PathLike):
        return _saved(answers, Path(csv), columns)
    return written_as_csv(answers, csv, columns)


def _saved(answers: Iterable[Prediction], path: Path, columns: list[str]) -> Iterator[Prediction]:
    """An earlier file is replaced only by one that holds an answer."""
    answered, error = False, None
    with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        for answer in written_as_csv(answers, file, columns):
            answered |= answer.error is None
            error = error or (answer.error and f" {answer.path}: {answer.error}.")
            yield answer
        if not answered and path.exists():
            raise UserError(f"No picture could be read, so {path} is left as it was.{error or ''}")
