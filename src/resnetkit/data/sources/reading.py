"""One way to read a folder, and the error for a folder that has several."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from resnetkit.data.sources.cells import Label
from resnetkit.support.errors import UserError
from resnetkit.support.text import printable

MOST_WAYS = 6  # that a message lists


@dataclass
class Reading:
    """Each list has an item for each picture. An empty label is none."""

    origin: str  # of the labels, as in "labels from the file names"
    files: list[str]
    labels: list[Label]
    split_ids: list[int | None]
    groups: list[str] = field(default_factory=list)  # may be empty
    tables: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    headings: tuple[str, ...] = ()  # Of the columns that the labels come from, if any do.
    lines: list[int] = field(default_factory=list)  # Where a table names each picture. May be empty.


def several_readings(doubt: str, ways: Iterable[str]) -> UserError:
    """The error for evidence that cannot choose. Each of `ways` says what to type, and what that gives."""
    listed = list(ways)
    more = [f"and {len(listed) - MOST_WAYS} more"] * (len(listed) > MOST_WAYS)
    lines = [f"{doubt} Choose one:", *(f"  {way}" for way in [*listed[:MOST_WAYS], *more])]
    return UserError("\n".join(map(printable, lines)))
