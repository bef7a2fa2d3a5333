"""What commands print: lines, tables or one JSON value. Users' text is never read as markup."""

import json
import sys
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Annotated, Any

import typer

from resnetkit.support.text import printable, printable_lines

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as one JSON value.")]
OverwriteFlag = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]


def loading() -> AbstractContextManager[None]:
    """The block in which a command imports its function, and PyTorch with it."""
    from resnetkit.support.console import ConsoleProgress
    from resnetkit.support.progress import importing

    return importing(ConsoleProgress())


def complain(message: str) -> None:
    typer.echo(printable_lines(message), err=True)


def fail_for_unreadable(errors: Sequence[tuple[str, str]]) -> None:
    """Name each file that could not be read, and end with a failing status if there was any."""
    for name, cause in errors:
        complain(printable(f"Error: {name}: {cause}"))
    if errors:
        raise typer.Exit(1)


def print_line(text: str = "") -> None:
    """One line of results. It is never wrapped, so a path or a command in it can be copied."""
    typer.echo(printable(text))


def print_json(value: Any) -> None:
    """Print dicts, lists, dataclasses, paths and arrays as strict JSON."""
    from resnetkit.support.plain import to_json

    typer.echo(to_json(value))


def print_json_list(values: Iterable[Any]) -> None:
    """Print a JSON list with one item on each line, as the items arrive."""
    from resnetkit.support.plain import plain

    before = "["
    for value in values:
        typer.echo(f"{before}\n  {json.dumps(plain(value))}", nl=False)
        before = ","
    typer.echo("[]" if before == "[" else "\n]")


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[str] = ()
) -> None:
    """Print `rows` under `columns`, those named in `right` aligned to the right.

    A narrow terminal folds long cells and cuts nothing off. In a pipe, each row stays on one line.
    """
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(
            Text(printable(column)), justify="right" if column in right else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as drawn:
        console.print(table)
    typer.echo("\n".join(line.rstrip() for line in drawn.get().rstrip().split("\n")))
