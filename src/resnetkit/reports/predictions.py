"""Predictions as CSV, in which names stay text."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TextIO

from resnetkit.support.text import as_text, printable

if TYPE_CHECKING:
    from resnetkit.inference import Prediction


def csv_columns(task: str, classes: Sequence[str], top: int) -> list[str]:
    """A name of the user's has a prefix, so that it is never a formula or another column's name."""
    names = list(map(printable, classes))
    if task == "regression":
        first, rest = [f"{kind}_{name}" for name in names for kind in ("value", "low", "high")], []
    elif task == "multi-label":
        first, rest = ["labels"], [f"probability_{name}" for name in names]
    else:
        first = ["label", "probability"]
        rest = [f"{column}_{rank}" for rank in range(2, min(top, len(names)) + 1) for column in first]
    return ["path", *first, "unsure", "reason", *rest, "error"]


def written_as_csv(answers: Iterable[Prediction], file: TextIO, columns: list[str]) -> Iterator[Prediction]:
    """Pass `answers` on, with a row written for each."""
    writer = csv.DictWriter(file, columns, lineterminator="\n")
    writer.writeheader()
    for answer in answers:
        cells = {"path": as_text(answer.path), "error": as_text(answer.error), **_cells(answer)}
        writer.writerow({printable(column): cell for column, cell in cells.items()})
        yield answer


def _cells(answer: Prediction) -> dict[str, str]:
    cells = {} if answer.error else {"unsure": str(answer.unsure).lower(), "reason": answer.reason or ""}
    for rank, (label, probability) in enumerate(answer.top, start=1):
        suffix = f"_{rank}" if rank > 1 else ""
        cells |= {f"label{suffix}": as_text(label), f"probability{suffix}": f"{probability:.6f}"}
    if answer.probabilities:
        cells["labels"] = as_text(";".join(answer.labels or ()))
        cells |= {f"probability_{name}": f"{share:.6f}" for name, share in answer.probabilities.items()}
    cells |= {f"value_{name}": f"{value:.10g}" for name, value in (answer.values or {}).items()}
    for name, (low, high) in (answer.intervals or {}).items():
        cells |= {f"low_{name}": f"{low:.10g}", f"high_{name}": f"{high:.10g}"}
    return cells
