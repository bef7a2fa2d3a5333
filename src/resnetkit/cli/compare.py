"""`resnet compare`."""

from pathlib import Path
from typing import Annotated

import typer

from resnetkit.cli.output import JsonFlag, OverwriteFlag, print_json, print_line, print_table


def compare(
    runs: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="Finished runs. The first is the baseline.")
    ],
    page: Annotated[Path, typer.Option(metavar="FILE.html", help="The page with the curves.")] = Path(
        "comparison.html"
    ),
    overwrite: OverwriteFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Put runs side by side.

    Shows the settings that differ and the scores, and tests whether each run differs from the first by more
    than chance on the pictures that both were scored on.

    Examples:
      resnet compare runs/photos runs/photos-2
      resnet compare runs/* --page runs.html
    """
    from resnetkit.api.compare import compare
    from resnetkit.reports.comparison import findings, score_table, settings_table

    comparison = compare(runs, page=page, overwrite=overwrite)
    if as_json:
        return print_json(comparison)
    columns, rows = score_table(comparison)
    print_table(columns, rows, right=columns[1:])
    print_line()
    if comparison.settings:
        print_table(*settings_table(comparison))
    else:
        print_line("The runs have the same settings.")
    print_line()
    for finding in findings(comparison):
        print_line(finding)
    print_line(f"Curves: {comparison.page}")
