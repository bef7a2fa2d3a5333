"""`resnet predict`."""

import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from resnetkit.cli.options import (
    FAMILIARITY,
    DeviceOption,
    FamiliarityOption,
    FileColumnOption,
    ModelArgument,
    PathsArgument,
    ThresholdOption,
)
from resnetkit.cli.output import (
    JsonFlag,
    OverwriteFlag,
    fail_for_unreadable,
    loading,
    print_json_list,
    print_line,
)
from resnetkit.support.text import counted
from resnetkit.tasks.wording import figure, words

if TYPE_CHECKING:
    from resnetkit.inference.prediction.streaming import Prediction


def predict(
    model: ModelArgument,
    paths: PathsArgument,
    top: Annotated[int, typer.Option("--top", "--top-k", metavar="K", min=1, help="Classes to give.")] = 1,
    csv: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write the answers as CSV; - is standard output.")
    ] = None,
    threshold: ThresholdOption = None,
    familiarity: FamiliarityOption = FAMILIARITY,
    file_column: FileColumnOption = None,
    device: DeviceOption = "auto",
    overwrite: OverwriteFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Say what is in photos.

    An answer is marked unsure if the photo is ambiguous or unlike the training data. A file that cannot be
    read is named and passed over, and makes the exit status 1.

    Examples:
      resnet predict resnet50 photo.jpg --top 5
      resnet predict runs/photos new/ --csv answers.csv
    """
    if csv == "-" and as_json:
        raise typer.BadParameter("--csv - and --json cannot share standard output.")
    with loading():
        from resnetkit.api import predict as api

    stream = api.stream_predictions(
        model,
        paths,
        top=top,
        threshold=threshold,
        familiarity=familiarity,
        csv=sys.stdout if csv == "-" else csv,
        file_column=file_column,
        device=device,
        overwrite=overwrite,
    )
    errors: list[tuple[str, str]] = []
    answers = _noting_errors(stream, errors)
    if as_json:
        print_json_list(_as_json(answer, top) for answer in answers)
    elif csv is None:
        for answer in answers:
            _print(answer)
    elif csv == "-":
        for _ in answers:
            sys.stdout.flush()
    else:
        doubts = [answer.unsure for answer in answers if answer.error is None]
        print_line(f"Wrote {csv}: {counted(len(doubts), 'answer')}, {sum(doubts):,} unsure.")
    fail_for_unreadable(errors)


def _noting_errors(answers: Iterable[Prediction], errors: list[tuple[str, str]]) -> Iterator[Prediction]:
    for answer in answers:
        if answer.error is not None:
            errors.append((str(answer.path), answer.error))
        yield answer


def _as_json(answer: Prediction, top: int) -> dict[str, Any]:
    if answer.error is not None:
        return {"path": answer.path, "error": answer.error}
    keys = ("path", "label", "index", "labels", "probabilities", "values", "intervals")
    row = {key: getattr(answer, key) for key in keys if getattr(answer, key) is not None}
    row |= {"probability": answer.probability} if answer.top else {}
    row |= {"unsure": answer.unsure, "reason": answer.reason}
    return row | ({"top": [{"label": name, "probability": p} for name, p in answer.top]} if top > 1 else {})


def _print(answer: Prediction) -> None:
    """The file comes after the answer, since its width is not known in advance."""
    lines = [f"{probability:6.1%}  {label}" for label, probability in answer.top]
    if answer.probabilities is not None:
        lines = [words([f"{name} {answer.probabilities[name]:.0%}" for name in answer.labels or ()])]
    for name, value in (answer.values or {}).items():
        interval = f" ({' to '.join(map(figure, answer.intervals[name]))})" if answer.intervals else ""
        lines.append(f"{name} {figure(value)}{interval}")
    verdict = f"  (unsure: {answer.reason})" if answer.unsure else ""
    for rank, line in enumerate(lines):
        print_line(line if rank else f"{line:<{22 if answer.top else 32}}  {answer.path}{verdict}")
