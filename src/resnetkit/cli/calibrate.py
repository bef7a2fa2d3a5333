"""`resnet calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from resnetkit.cli.evaluate import print_score
from resnetkit.cli.options import (
    ClassDepthOption,
    DeviceOption,
    FileColumnOption,
    LabelColumnOption,
    ModelArgument,
    RecallOption,
    numbers_by_name,
)
from resnetkit.cli.output import JsonFlag, OverwriteFlag, loading, print_json, print_line


def calibrate(
    model: ModelArgument,
    data: Annotated[
        str | None, typer.Argument(metavar="[DATA]", help="Labelled pictures. By default the run's own.")
    ] = None,
    recall: RecallOption = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a new model file, and leave the run alone.")
    ] = None,
    file_column: FileColumnOption = None,
    label_column: LabelColumnOption = None,
    class_depth: ClassDepthOption = None,
    device: DeviceOption = "auto",
    overwrite: OverwriteFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Choose a model's thresholds again, without training.

    They are chosen on validation pictures. The run's model, result and report are rewritten.

    Examples:
      resnet calibrate runs/cells --recall defect=0.95
      resnet calibrate imported.safetensors cells/ --recall defect=0.95 --out careful.safetensors
    """
    with loading():
        from resnetkit.api import calibrate as api

    result = api.calibrate(
        model,
        data,
        recall=numbers_by_name("--recall", recall),
        out=out,
        file_column=file_column,
        label_column=label_column,
        class_depth=class_depth,
        device=device,
        overwrite=overwrite,
    )
    if as_json:
        return print_json(result)
    print_score(result.score)
    print_line()
    print_line(f"Wrote {result.path}.")
