"""`resnet models`."""

from typing import Annotated, Any

import typer

from resnetkit.cli.options import set_option, settings_of
from resnetkit.cli.output import JsonFlag, loading, print_json, print_line, print_table


def models(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A model to show by stage.")] = None,
    size: Annotated[
        int | None, typer.Option(metavar="N", min=8, max=4096, help="The side of the images, in pixels.")
    ] = None,
    assignments: Annotated[list[str] | None, set_option("Change a field of the model.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the models, or show one stage by stage.

    Examples:
      resnet models
      resnet models resnet50
      resnet models resnet18 --set stem=small --set num_classes=10
    """
    if name is None:
        if size or assignments:
            raise typer.BadParameter("--size and --set need the name of a model.")
        _list(as_json)
    else:
        _show(name, size, settings_of(assignments), as_json)


def _list(as_json: bool) -> None:
    with loading():
        from resnetkit.api.models import list_models

    found = list_models()
    if as_json:
        return print_json(found)
    columns = ["Model", "Block", "Pixels", "Parameters", "Multiply-adds", "Pretrained"]
    rows = (
        (
            *(m["name"], m["block"], m["image_size"]),
            *(f"{m['parameters']:,}", f"{m['multiply_adds'] / 1e6:,.0f} M", "yes" if m["pretrained"] else ""),
        )
        for m in found
    )
    print_table(columns, rows, right=columns[2:5])
    print_line()
    print_line(
        "Other depths: resnetN and plainN for N = 6n+2, preactN for 6n+2 or 9n+2, wrnN-WIDTH for 6n+4."
    )
    print_line("Add -plain to any name for its twin without shortcuts.")


def _show(name: str, size: int | None, settings: dict[str, Any], as_json: bool) -> None:
    with loading():
        from resnetkit.api.models import describe_model

    summary = describe_model(name, size, settings)
    if as_json:
        return print_json(summary)
    a = summary.architecture
    shortcuts = "no shortcuts" if a.plain else f"shortcut option {a.shortcut}"
    print_line(f"{summary.name}: {summary.depth} layers, {a.block} blocks, {a.stem} stem, {shortcuts}")
    print_line()
    columns = ["Stage", "Blocks", "Output", "Parameters", "Multiply-adds"]
    rows = [
        ("input", "", _shape(summary.input), "", ""),
        *(
            (s.name, s.blocks or "", _shape(s.output), f"{s.parameters:,}", f"{s.multiply_adds:,}")
            for s in summary.stages
        ),
        ("total", sum(a.layers), "", f"{summary.parameters:,}", f"{summary.multiply_adds:,}"),
    ]
    print_table(columns, rows, right=columns[1:])


def _shape(sides: tuple[int, ...]) -> str:
    return " x ".join(map(str, sides))
