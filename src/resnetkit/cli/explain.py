"""`resnet explain`."""

from pathlib import Path
from typing import Annotated

import typer

from resnetkit.cli.options import DeviceOption, FileColumnOption, ModelArgument, PathsArgument
from resnetkit.cli.output import (
    JsonFlag,
    OverwriteFlag,
    fail_for_unreadable,
    loading,
    print_json_list,
    print_line,
)
from resnetkit.support.text import counted


def explain(
    model: ModelArgument,
    paths: PathsArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the pictures and their page.")],
    label: Annotated[
        str | None,
        typer.Option("--class", metavar="NAME", help="The class, label or number. By default the answer."),
    ] = None,
    file_column: FileColumnOption = None,
    device: DeviceOption = "auto",
    overwrite: OverwriteFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Draw where in each photo the model found its evidence.

    Examples:
      resnet explain runs/photos new/ --out maps
      resnet explain resnet50 pets.jpg --class tabby --out maps
    """
    with loading():
        from resnetkit.api import explain as api

    result = api.explain(
        model, paths, out, label=label, file_column=file_column, device=device, overwrite=overwrite
    )
    if as_json:
        rows = [
            {"path": p.prediction.path}
            | {
                key: said
                for key in ("label", "labels", "values")
                if (said := getattr(p.prediction, key)) is not None
            }
            | {key: getattr(p, key) for key in ("shown", "probability", "file", "peak")}
            for p in result.pictures
        ]
        print_json_list([*rows, *({"path": name, "error": cause} for name, cause in result.errors)])
    else:
        print_line(f"Wrote {counted(len(result.pictures), 'map')}. Open {result.page}")
    fail_for_unreadable(result.errors)
