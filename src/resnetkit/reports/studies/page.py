"""What every study's page has, and the wording that they share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from resnetkit.reports.charts import Chart, Series
from resnetkit.reports.pages import render
from resnetkit.studies.sample import SampleInfo
from resnetkit.support.text import counted, sides, without_folders

Verdict = Literal["supported", "partly supported", "contradicted", "not tested"]
LEAST_LEAD = 0.1  # of an error below that of chance; with less, a network has learned too little to compare


@dataclass(frozen=True)
class Finding:
    text: str
    supports: bool | None = None  # None if it does not bear on the claim either way


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True, kw_only=True)
class StudyReport:
    title: str
    claim: str
    findings: Sequence[Finding]
    charts: dict[str, Chart]  # by a name for the figure's file
    table: Table

    @property
    def verdict(self) -> Verdict:
        votes = {finding.supports for finding in self.findings} - {None}
        if len(votes) == 1:
            return "supported" if True in votes else "contradicted"
        return "partly supported" if votes else "not tested"


def study_page(report: StudyReport, study: str, settings: object, result: object) -> str:
    values = {"report": report, "study": study, "settings": settings, "result": result}
    return render("study.html", title=report.title, pictures=_pictures_used, **values)


def _pictures_used(origin: SampleInfo) -> str:
    """Such as `2,500 of the 50,000 training pictures of cifar10, resized from 32 x 32 to 16 x 16 pixels`."""
    part = "all" if origin.images == origin.available else f"{origin.images:,} of the"
    split = "training" if origin.split == "train" else origin.split
    size, original = sides(origin.size), sides(origin.original_size)
    pixels = f"at {size}" if size == original else f"resized from {original} to {size}"
    data = without_folders(origin.data, [origin.data])
    return f"{part} {counted(origin.available, f'{split} picture'.strip())} of {data}, {pixels} pixels"


def banded(
    label: str,
    x: ArrayLike,
    trials: ArrayLike,
    colour: str,
    kind: Literal["line", "dashed", "points"] = "line",
) -> Series:
    """The mean of `trials`, which has a row for each seed, within their range."""
    rows = np.asarray(trials, float)
    band = (rows.min(axis=0), rows.max(axis=0)) if len(rows) > 1 else None
    return Series(label, x, rows.mean(axis=0), colour, kind, band)


def block_name(number: int, keeps_shape: bool) -> str:
    return str(number) if keeps_shape else f"{number} (changes shape)"


def points(difference: float) -> str:
    """A difference of two errors: `3.2 points higher`."""
    amount = round(100 * difference, 1)
    return f"{abs(amount):.1f} points {'higher' if amount > 0 else 'lower'}" if amount else "the same"
