"""`resnet check`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from resnetkit.cli.options import ClassDepthOption, FileColumnOption, LabelColumnOption, TaskOption
from resnetkit.cli.output import JsonFlag, OverwriteFlag, print_json, print_line, print_table
from resnetkit.support.text import counted, sides

if TYPE_CHECKING:
    from resnetkit.data.audit.findings import Copy, Findings

MOST_CLASSES = 30
MOST_LINES = 10
MOST_COPIES = 4


def check(
    data: Annotated[str, typer.Argument(metavar="DATA", help="A folder, a table, or any other data set.")],
    page: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page with the pictures.")
    ] = None,
    file_column: FileColumnOption = None,
    label_column: LabelColumnOption = None,
    class_depth: ClassDepthOption = None,
    task: TaskOption = None,
    overwrite: OverwriteFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Find bad files, copies and leaks in a data set.

    Counts the pictures of each class or label and split. It writes nothing but the page.

    Examples:
      resnet check photos/
      resnet check labels.csv --page check.html
    """
    from resnetkit.api.check import check

    findings = check(
        data,
        page,
        overwrite=overwrite,
        file_column=file_column,
        label_column=label_column,
        class_depth=class_depth,
        task=task,  # type: ignore[arg-type]
    )
    if as_json:
        print_json(findings)
        return
    _print_counts(findings)
    print_line()
    _print_section("Unreadable", [f"{problem.path}: {problem.cause}" for problem in findings.unreadable])
    _print_section("Copies under different labels", [_copies(group) for group in findings.conflicts])
    _print_section("Copies in more than one split", [_copies(group) for group in findings.leaks])
    _print_section("Other copies", [_copies(group) for group in findings.duplicates])
    for note in findings.notes:
        print_line(note)
    if page:
        print_line(f"Page: {page}")


def _print_counts(findings: Findings) -> None:
    from resnetkit.data.sources.options import NOUNS

    total, nouns = sum(findings.pictures.values()), NOUNS[findings.task]
    joiner = "in" if findings.task == "single-label" else "with"
    print_line(
        f"{findings.name}: {counted(total, 'picture')} {joiner} {counted(len(findings.classes), *nouns)}"
    )
    print_line(f"Task: {findings.task}, because {findings.task_reason}.")
    if findings.task != "single-label" and len(findings.pictures) > 1:
        print_line(f"Splits: {', '.join(f'{name} {count:,}' for name, count in findings.pictures.items())}")
    if findings.sizes:
        sizes = (f"{name} {sides(size)}" for name, size in findings.sizes.items())
        print_line(f"Sizes: {', '.join(sizes)}")
    print_line()
    if findings.numbers:
        headings = list(next(iter(findings.numbers.values())))
        spreads = [
            [name, *(f"{value:,.10g}" for value in spread.values())]
            for name, spread in findings.numbers.items()
        ]
        print_table(["number", *headings], spreads, right=headings)
        return
    columns = (
        {**findings.splits, "all": findings.classes}
        if len(findings.splits) > 1
        else {"pictures": findings.classes}
    )
    names = list(findings.classes)
    shown = (
        names if len(names) <= MOST_CLASSES else sorted(names, key=findings.classes.__getitem__)[:MOST_LINES]
    )
    rows = [[name, *(f"{counts[name]:,}" for counts in columns.values())] for name in shown]
    print_table([nouns[0], *columns], rows, right=list(columns))
    if len(shown) < len(names):
        print_line(f"These are the {len(shown)} rarest {nouns[1]}; --json and --page have all.")


def _copies(group: Sequence[Copy]) -> str:
    shown = " = ".join(f"{copy.path} ({copy.label})" for copy in group[:MOST_COPIES])
    return shown + (f" and {len(group) - MOST_COPIES:,} more" if len(group) > MOST_COPIES else "")


def _print_section(title: str, lines: Sequence[str]) -> None:
    print_line(f"{title}: {len(lines):,}" if lines else f"{title}: none")
    for line in lines[:MOST_LINES]:
        print_line(f"  {line}")
    if len(lines) > MOST_LINES:
        print_line(f"  and {len(lines) - MOST_LINES:,} more; --json has all")
