"""Wording for people: names that stay text, and numbers that are easy to read."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

# Control characters, which a terminal obeys; overrides of the writing direction; and the surrogates that
# stand for a file name's undecodable bytes, which no stream can encode.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` on one line, with each character that a terminal would obey or refuse spelled as its escape."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def counted(number: int, noun: str, plural: str = "") -> str:
    """`1 photo`, `1,200 photos`; give `plural` where it is not the noun and an s."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    """`42 s`, `3 min 05 s` or `1 h 20 min`."""
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60:02} min"
    return f"{minutes} min {rest:02} s" if minutes else f"{rest} s"


def sides(size: tuple[int, int]) -> str:
    """A height and a width, in words that leave no doubt which is which."""
    height, width = size
    return f"{height} x {width}" if height == width else f"{height} high x {width} wide"


def some(names: list[str], shown: int = 5) -> str:
    """The first few of `names`, for a message. Semicolons part those that hold commas themselves."""
    first = [printable(name) for name in names[:shown]]
    listed = ("; " if any(", " in name for name in first) else ", ").join(first)
    return listed + (f" and {len(names) - shown:,} more" if len(names) > shown else "")


def without_folders(text: str, paths: Iterable[str]) -> str:
    """`text` without the folders that the absolute ones of `paths` lie in, for a page that may be sent on."""
    for folder in sorted({Path(path).parent for path in paths if Path(path).is_absolute()}, reverse=True):
        text = re.sub(rf"(?<!\S){re.escape(str(folder).rstrip(os.sep) + os.sep)}", "", text)
    return text


def printable_lines(text: str) -> str:
    """`printable` for a message of several lines."""
    return "\n".join(map(printable, text.split("\n")))


def as_text(value: str | None) -> str:
    """A cell that a spreadsheet shows as text and does not compute."""
    text = printable(value or "")
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
