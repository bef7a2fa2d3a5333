"""What commands print: lines, tables or one JSON value. Users' text is never read as markup."""

import json
import shutil
import sys
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Annotated, Any

import typer

from resnetkit.support.text import printable, printable_lines

GAP = "  "  # between columns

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

    line = "["  # printed once it is known whether a comma ends it
    for value in values:
        typer.echo(line if line == "[" else f"{line},")
        line = f"  {json.dumps(plain(value))}"
    typer.echo("[]" if line == "[" else f"{line}\n]")


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[str] = ()
) -> None:
    """Print `rows` under `columns`, those named in `right` aligned to the right.

    In a pipe, each row stays on one line. A terminal that is too narrow for that gets each row as a
    paragraph, so that no name or number is broken.
    """
    from rich.cells import cell_len

    table = [[printable(str(cell)) for cell in row] for row in (columns, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    if sum(widths) + len(GAP) * (len(widths) - 1) > room:
        for row in table[1:]:
            typer.echo(_paragraph(table[0], row, room))
        return
    for row in table:
        padded = ((cell, " " * (width - cell_len(cell))) for cell, width in zip(row, widths, strict=True))
        cells = (
            pad + cell if name in right else cell + pad
            for name, (cell, pad) in zip(columns, padded, strict=True)
        )
        typer.echo(GAP.join(cells).rstrip())


def _paragraph(columns: Sequence[str], row: Sequence[str], room: int) -> str:
    """The first cell as a heading, and under it the others by name, as many to a line as fit."""
    lines = [row[0]]
    facts = [f"{GAP}{name}: {cell}" for name, cell in zip(columns[1:], row[1:], strict=True) if cell]
    for place, fact in enumerate(facts):
        if place and len(lines[-1] + fact) <= room:
            lines[-1] += fact
        else:
            lines.append(fact)
    return "\n".join(lines)
