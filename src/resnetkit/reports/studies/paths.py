"""The path study's page."""

import numpy as np

from resnetkit.reports.charts import BLUE, GREY, Axis, Chart, Series
from resnetkit.reports.studies.page import Finding, StudyReport, Table, banded
from resnetkit.studies.paths import PathResult
from resnetkit.support.text import counted

MOST = 0.75  # of the gradient must come from paths shorter than the mean, for the claim to hold
LENGTH = Axis("length of the path, in branches", "count")


def report(result: PathResult) -> StudyReport:
    lengths = np.arange(result.blocks + 1)
    shares, logarithms = np.mean(result.gradient_shares, axis=0), np.mean(result.log10_gradients, axis=0)
    return StudyReport(
        title=f"The paths through {result.name}",
        claim="The paths that matter are short.",
        findings=_findings(result, shares, logarithms),
        charts={
            "lengths": Chart(
                "How many paths have each length",
                LENGTH,
                Axis("share of the paths", "percent"),
                [Series("", lengths, result.path_shares, GREY, "bars")],
            ),
            "gradient": Chart(
                "The gradient of one path",
                LENGTH,
                Axis("mean norm at the input", "powers"),
                [banded("", lengths, result.log10_gradients, BLUE)],
            ),
            "product": Chart(
                "Where the gradient comes from",
                LENGTH,
                Axis("share", "percent", (0, None)),
                [
                    Series("of the paths", lengths, result.path_shares, GREY, "bars"),
                    banded("of the gradient", lengths, result.gradient_shares, BLUE, "points"),
                ],
            ),
        },
        table=Table(
            ["Length", "Share of the paths", "Gradient of one path", "Share of the gradient"],
            [
                [str(k), f"{result.path_shares[k]:.2%}", f"{10 ** logarithms[k]:.2g}", f"{shares[k]:.2%}"]
                for k in lengths
            ],
        ),
    )


def _findings(result: PathResult, shares: np.ndarray, logarithms: np.ndarray) -> list[Finding]:
    blocks, lengths = result.blocks, np.arange(result.blocks + 1)
    low, high = np.searchsorted(shares.cumsum(), (0.05, 0.95))
    short = float(shares[lengths < blocks / 2].sum())
    factor = 10 ** np.polyfit(lengths, logarithms, 1)[0]
    each = f"Each further branch multiplies a path's gradient by about {factor:.2g}."
    if factor >= 1:
        each += " Short paths win only where that is below 1, as when many blocks each add little."
    bulk = (
        f"Paths of length {low} to {high} carry {shares[low : high + 1].sum():.0%} of the gradient, and are "
        f"{sum(result.path_shares[low : high + 1]):.1%} of all paths. "
    )
    return [
        Finding(
            f"With {counted(blocks, 'block')} there are 2^{blocks} paths, and their mean length is "
            f"{blocks / 2:g}."
        ),
        Finding(each),
        Finding(
            f"{bulk if high - low < blocks else ''}Weighted by gradient, the mean length is "
            f"{shares @ lengths:.1f}, and paths shorter than {blocks / 2:g} carry {short:.0%}.",
            short >= MOST,
        ),
    ]
