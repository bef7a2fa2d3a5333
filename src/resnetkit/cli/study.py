"""`resnet study`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from resnetkit.cli.options import (
    ClassDepthOption,
    DataArgument,
    DeviceOption,
    FileColumnOption,
    LabelColumnOption,
)
from resnetkit.cli.output import JsonFlag, loading, print_json, print_line

NAMES = ["depth", "gradients", "identity", "lesion", "paths"]
MARKS = {True: "For: ", False: "Against: ", None: ""}


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


def study(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help=", ".join(NAMES) + ".", autocompletion=lambda: NAMES)
    ],
    data: DataArgument,
    out: Annotated[Path, _option("DIR", "Where the page, its figures and its numbers go.")] = Path("studies"),
    model: Annotated[
        str | None,
        typer.Option(
            "--model",
            metavar="MODEL",
            help="The ResNet to take apart. By default the deepest that depth saved, or a new one.",
        ),
    ] = None,
    plain: Annotated[
        str | None, _option("MODEL", "A plain network to show beside it, in identity and lesion.")
    ] = None,
    depths: Annotated[str | None, _option("A,B,...", "Each 6n+2, for depth and gradients.")] = None,
    seeds: Annotated[int | None, _option("N", "How many seeds. Several give error bands.")] = None,
    seed: Annotated[int | None, _option("N", "The first seed.")] = None,
    epochs: Annotated[int | None, _option("N", "How long each new network trains.")] = None,
    images: Annotated[int | None, _option("N", "How many pictures to train on, or to measure on.")] = None,
    size: Annotated[
        int | None, _option("N", "The largest side of a picture, for depth and gradients.")
    ] = None,
    samples: Annotated[int | None, _option("N", "Paths of each length, for paths.")] = None,
    file_column: FileColumnOption = None,
    label_column: LabelColumnOption = None,
    class_depth: ClassDepthOption = None,
    device: DeviceOption = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Check one of the papers' claims about ResNets.

    \b
    depth      A deeper plain network trains worse; shortcuts remove that
    gradients  Shortcuts keep the gradient alive through hundreds of layers
    identity   A block learns a small correction to its input
    lesion     A ResNet acts as an ensemble
    paths      The paths that matter are short

    If a study is stopped, the same command goes on from the networks that it has trained.

    Examples:
      resnet study depth cifar10 --out studies --seeds 3
      resnet study gradients digits --depths 20,110
      resnet study lesion cifar10 --model runs/resnet56
    """
    with loading():
        from resnetkit.api.study import study

    options: dict[str, Any] = {"model": model, "plain": plain, "seeds": seeds, "seed": seed, "epochs": epochs}
    options |= {
        "depths": None if depths is None else depths.split(","),
        "images": images,
        "size": size,
        "samples": samples,
    }
    done = study(
        name,
        data,
        out,
        device=device,
        file_column=file_column,
        label_column=label_column,
        class_depth=class_depth,
        **options,
    )
    if as_json:
        return print_json(done)
    print_line(f"Claim: {done.claim}")
    for finding in done.findings:
        print_line(f"- {MARKS[finding.supports]}{finding.text}")
    print_line(f"The claim is {done.verdict} here.")
    print_line(f"Page: {done.page}")
