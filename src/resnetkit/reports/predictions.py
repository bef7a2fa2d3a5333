"""Predictions as CSV, in which names stay text."""

import csv
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TextIO

from resnetkit.support.text import printable

if TYPE_CHECKING:
    from resnetkit.inference import Prediction

_FORMULA_STARTS = ("=", "+", "-", "@")


def written_as_csv(answers: Iterable[Prediction], file: TextIO, top: int) -> Iterator[Prediction]:
    """Pass `answers` on, with a row written for each."""
    runners_up = [f"{column}_{rank}" for rank in range(2, top + 1) for column in ("label", "probability")]
    columns = ["path", "label", "probability", "unsure", "reason", *runners_up, "error"]
    writer = csv.DictWriter(file, columns, lineterminator="\n")
    writer.writeheader()
    for answer in answers:
        row = {"path": _text(answer.path), "error": _text(answer.error)}
        if answer.error is None:
            row |= {"unsure": str(answer.unsure).lower(), "reason": answer.reason or ""}
        for rank, (label, probability) in enumerate(answer.top, start=1):
            suffix = f"_{rank}" if rank > 1 else ""
            row |= {f"label{suffix}": _text(label), f"probability{suffix}": f"{probability:.6f}"}
        writer.writerow(row)
        yield answer


def _text(value: str | None) -> str:
    """A cell that a spreadsheet shows as text and does not compute."""
    text = printable(value or "")
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
