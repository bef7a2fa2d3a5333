"""`resnet embed`."""

from pathlib import Path
from typing import Annotated

import typer

from resnetkit.cli.options import DeviceOption, FileColumnOption, ModelArgument, PathsArgument
from resnetkit.cli.output import JsonFlag, OverwriteFlag, fail_for_unreadable, loading, print_json, print_line
from resnetkit.support.text import counted


def embed(
    model: ModelArgument,
    paths: PathsArgument,
    out: Annotated[Path, typer.Option(metavar="FILE.npz", help="Gets the arrays paths and embeddings.")],
    file_column: FileColumnOption = None,
    device: DeviceOption = "auto",
    overwrite: OverwriteFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a vector for each photo, for search or clustering.

    Examples:
      resnet embed resnet50 photos/ --out photos.npz
    """
    with loading():
        from resnetkit.api import embed as api

    result = api.embed(model, paths, out, file_column=file_column, device=device, overwrite=overwrite)
    count, dimensions = result.embeddings.shape
    if as_json:
        errors = [{"path": name, "error": cause} for name, cause in result.errors]
        print_json({"path": out, "count": count, "dimensions": dimensions, "errors": errors})
    else:
        print_line(f"Wrote {out}: {counted(count, 'embedding')} of {dimensions:,} numbers.")
    fail_for_unreadable(result.errors)
