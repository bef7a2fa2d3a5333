"""Arguments and options that several commands share."""

import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any

import typer

# The default of `inference.prediction.confidence.Thresholds`, which cannot be imported without PyTorch.
FAMILIARITY = 0.05

ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="A run folder, a model file, or a name such as resnet50.")
]
DataArgument = Annotated[str, typer.Argument(metavar="DATA", help="Labelled pictures, as for train.")]
PathsArgument = Annotated[
    list[str], typer.Argument(metavar="PATH...", help="Photos, folders of photos, or tables that name them.")
]
FileColumnOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The table's column of files, by heading or number.")
]
LabelColumnOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="The table's column of labels, by heading or number. May be repeated."),
]
ClassDepthOption = Annotated[
    int | None, typer.Option(metavar="N", min=0, help="The level of folders that are the classes, from 1.")
]
TaskOption = Annotated[
    str | None,
    typer.Option(metavar="T", help="single-label, multi-label or regression. By default the labels decide."),
]
DeviceOption = Annotated[
    str, typer.Option(metavar="D", help="cpu, cuda, cuda:N or mps; auto takes CUDA if there is one.")
]
RecallOption = Annotated[
    list[str] | None,
    typer.Option(metavar="CLASS=SHARE", help="Choose the threshold that finds this share of a class."),
]
ThresholdOption = Annotated[
    float | None,
    typer.Option(
        metavar="P",
        help="Unsure if the answer has a lower probability. 0 turns this off. By default the model says.",
    ),
]
FamiliarityOption = Annotated[
    float,
    typer.Option(
        metavar="SHARE",
        help="Unsure if less like the training data than all but this share of the validation pictures. "
        "0 turns this off.",
    ),
]


def numbers_by_name(option: str, assignments: Iterable[str] | None) -> dict[str, float]:
    """`NAME=NUMBER` pairs. A name is the user's own text, so it may hold dots and equals signs."""
    pairs = [assignment.rpartition("=") for assignment in assignments or ()]
    with suppress(ValueError):
        if all(name for name, _, _ in pairs):
            return {unicodedata.normalize("NFC", name): float(number) for name, _, number in pairs}
    raise typer.BadParameter(f"{option} takes a name and a number, as in {option} defect=0.95")


def set_option(help: str) -> Any:
    return typer.Option("--set", metavar="KEY=VALUE", help=f"{help} May be repeated.")


def settings_of(assignments: Iterable[str] | None, **options: Any) -> dict[str, Any]:
    """The `options` that were given and what `--set` says, as one mapping."""
    from resnetkit.runs.overrides import flatten, parse_assignments

    return flatten([*options.items(), *parse_assignments(assignments or [])])
