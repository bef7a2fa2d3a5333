"""The page of `resnet compare`, and the tables and sentences that the command prints too."""

from pathlib import PurePath
from typing import Literal

from resnetkit.reports.charts import Axis, Chart, Series, palette
from resnetkit.reports.pages import render, setting
from resnetkit.runs.comparison import ComparedRun, Comparison
from resnetkit.support.text import counted, duration, printable, some
from resnetkit.tasks.wording import metric_name, metric_value

Table = tuple[list[str], list[list[str]]]  # headings and rows
KIND = "Comparison of runs"


def comparison_page(comparison: Comparison) -> str:
    return render(
        "comparison.html",
        title=some([run.name for run in comparison.runs], 4),
        page_kind=KIND,
        findings=findings(comparison),
        scores=score_table(comparison),
        settings=settings_table(comparison, with_folders=False),
        charts=_charts(comparison),
    )


def is_comparison_page(content: bytes) -> bool:
    return f"{KIND}</title>".encode() in content


def score_table(comparison: Comparison) -> Table:
    metric = comparison.metric
    rows = [
        [run.name, metric_value(metric, run.score, 2), f"{run.total:,} {run.split}", duration(run.seconds)]
        for run in comparison.runs
    ]
    return ["Run", metric_name(metric), "Pictures", "Time"], rows


def settings_table(comparison: Comparison, with_folders: bool = True) -> Table:
    """A page may be sent on, so it does not say where data and models lie."""

    def shown(value: object) -> str:
        if isinstance(value, str) and PurePath(value).is_absolute() and not with_folders:
            return PurePath(value).name
        return "-" if value is None else setting(value)

    rows = [[key, *map(shown, values)] for key, values in comparison.settings.items()]
    return ["Setting", *(run.name for run in comparison.runs)], rows


def findings(comparison: Comparison) -> list[str]:
    """A sentence for each run after the first."""
    first, *others = comparison.runs
    return [_finding(run, first.name, comparison.metric) for run in others]


def _finding(run: ComparedRun, first: str, metric: str) -> str:
    if (test := run.paired) is None:
        return f"{run.name} cannot be tested against {first}: no scored pictures are known to be shared."
    relation = "not clearly different from" if run.verdict == "within chance" else f"{run.verdict} than"
    ours, theirs = (metric_value(metric, score, 2) for score in (test.score, test.baseline_score))
    chance = "p < 0.001" if test.p_value < 0.001 else f"p = {test.p_value:.2g}"
    pictures = counted(test.pictures, "shared picture")
    return f"{run.name} is {relation} {first}: {ours} against {theirs} on {pictures} ({chance})."


def _charts(comparison: Comparison) -> list[Chart]:
    metric, name = comparison.metric, metric_name(comparison.metric).lower()
    score = Axis(name, "linear" if metric.endswith("error") else "percent")
    loss = Axis("loss", limits=(0, None))
    wanted = {
        f"validation_{metric}": (f"Validation {name}", score),
        metric: (f"Training {name}", score),
        "validation_loss": ("Validation loss", loss),
        "loss": ("Training loss", loss),
    }
    charts = []
    for key, (title, y) in wanted.items():
        series = []
        for run, colour in zip(comparison.runs, palette(len(comparison.runs)), strict=True):
            if points := run.curves.get(key):
                epochs, values = zip(*points, strict=True)
                kind: Literal["points", "line"] = "points" if len(points) <= 20 else "line"
                series.append(Series(printable(run.name), epochs, values, colour, kind))
        if series:
            charts.append(Chart(title, Axis("epoch", limits=(0, None)), y, series, legend_columns=2))
    return charts
