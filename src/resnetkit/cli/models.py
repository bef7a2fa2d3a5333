"""`resnet models`."""

from typing import Annotated

import typer

from resnetkit.cli.output import JsonFlag, print_json, print_line, print_table


def models(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A model to show by stage.")] = None,
    size: Annotated[
        int | None, typer.Option(min=8, max=4096, help="The side of the images, in pixels.")
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a field of the model.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the models, or show one stage by stage.

    Examples:
      resnet models
      resnet models resnet50
      resnet models resnet18 --set stem=small --set num_classes=10
    """
    if name is None:
        if size or settings:
            raise typer.BadParameter("--size and --set need the name of a model.")
        _list(as_json)
    else:
        _show(name, size, settings or [], as_json)


def _list(as_json: bool) -> None:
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


def _show(name: str, size: int | None, settings: list[str], as_json: bool) -> None:
    from resnetkit.api.models import describe_model
    from resnetkit.training.config import flatten, parse_assignments

    summary = describe_model(name, size, **flatten(parse_assignments(settings)))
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
