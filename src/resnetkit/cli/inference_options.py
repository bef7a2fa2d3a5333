"""Arguments and options that the commands which use a model share."""

from typing import Annotated

import typer

from resnetkit.support.text import printable

# The defaults of `inference.confidence.Thresholds`, which cannot be imported without PyTorch.
THRESHOLD, FAMILIARITY = 0.6, 0.05

ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="A run folder, a model file, or a name such as resnet50.")
]
PathsArgument = Annotated[list[str], typer.Argument(metavar="PATH...", help="Photos, or folders of photos.")]
DeviceOption = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
ThresholdOption = Annotated[
    float,
    typer.Option(metavar="P", help="Unsure if the best class has a lower probability. 0 turns this off."),
]
FamiliarityOption = Annotated[
    float,
    typer.Option(
        metavar="SHARE",
        help="Unsure if less like the training data than all but this share of the validation pictures. "
        "0 turns this off.",
    ),
]


def fail_for_unreadable(errors: list[tuple[str, str]]) -> None:
    """Name each file that could not be read, and end with a failing status if there was any."""
    for name, cause in errors:
        typer.echo(printable(f"Error: {name}: {cause}"), err=True)
    if errors:
        raise typer.Exit(1)
