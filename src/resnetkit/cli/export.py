"""`resnet export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from resnetkit.cli.options import (
    FAMILIARITY,
    ClassDepthOption,
    FamiliarityOption,
    FileColumnOption,
    LabelColumnOption,
    ModelArgument,
    ThresholdOption,
)
from resnetkit.cli.output import JsonFlag, OverwriteFlag, loading, print_json, print_line, print_table
from resnetkit.tasks.wording import METRICS, metric_name, metric_value

if TYPE_CHECKING:
    from resnetkit.inference.export.int8 import Comparison


def export(
    model: ModelArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help="FILE.onnx, or FILE.pth for torchvision.")],
    int8: Annotated[bool, typer.Option("--int8", help="Quantise to 8 bits. Needs --data.")] = False,
    data: Annotated[
        str | None,
        typer.Option("--data", metavar="DATA", help="Labelled pictures to quantise and check with."),
    ] = None,
    file_column: FileColumnOption = None,
    label_column: LabelColumnOption = None,
    class_depth: ClassDepthOption = None,
    max_drop: Annotated[
        float, typer.Option(metavar="SHARE", min=0, max=1, help="Refuse int8 if it loses more of its score.")
    ] = 0.02,
    threshold: ThresholdOption = None,
    familiarity: FamiliarityOption = FAMILIARITY,
    overwrite: OverwriteFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a model as one ONNX file, or for torchvision.

    The ONNX file takes decoded photos of any size. It is written only if it gives the model's answers in
    ONNX Runtime.

    Examples:
      resnet export runs/photos --out photos.onnx
      resnet export runs/photos --out small.onnx --int8 --data photos/
      resnet export runs/photos --out photos.pth
    """
    with loading():
        from resnetkit.api import export as api

    result = api.export(
        model,
        out,
        int8=int8,
        data=data,
        file_column=file_column,
        label_column=label_column,
        class_depth=class_depth,
        max_drop=max_drop,
        threshold=threshold,
        familiarity=familiarity,
        overwrite=overwrite,
    )
    if as_json:
        return print_json(result)
    print_line(f"Wrote {out} ({result.bytes / 1e6:.1f} MB).")
    if result.comparison is not None:
        _print_comparison(result.comparison)
    elif result.difference is not None:
        print_line(f"Checked in ONNX Runtime: no output is off by more than {result.difference:.1g}.")
    print_line()
    print_line("To use it:")
    print_line()
    for line in result.usage.split("\n"):
        print_line(line)


def _print_comparison(comparison: Comparison) -> None:
    which = "" if comparison.split == "all" else f"{comparison.split} "
    print_line(f"On {comparison.total:,} {which}pictures, the answers agree to {comparison.agreement:.1%}.")
    print_line()
    metrics = [name for name in METRICS if getattr(comparison.int8, name) is not None]
    columns = ["", "MB", "Images/s", *map(metric_name, metrics), "Unsure"]
    rows = (
        (
            *(name, f"{m.bytes / 1e6:.1f}", f"{m.images_per_second:,.0f}"),
            *(metric_value(metric, getattr(m, metric)) for metric in metrics),
            f"{m.unsure:.1%}",
        )
        for name, m in (("float32", comparison.float32), ("int8", comparison.int8))
    )
    print_table(columns, rows, right=columns[1:])
