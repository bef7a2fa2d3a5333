"""The depth study's page."""

from statistics import fmean

import numpy as np

from resnetkit.reports.charts import Axis, Chart, palette
from resnetkit.reports.studies.page import (
    LEAST_LEAD,
    Finding,
    StudyReport,
    Table,
    banded,
    points,
)
from resnetkit.studies.depth import DepthResult, History

NOTICEABLE = 0.01  # a rise in training error that counts as one

Histories = dict[tuple[bool, int], list[History]]  # by plain or not, and depth


def report(result: DepthResult) -> StudyReport:
    runs: Histories = {}
    for run in sorted(result.runs, key=lambda run: (not run.plain, run.depth)):
        runs.setdefault((run.plain, run.depth), []).append(run)
    depths = sorted({depth for _, depth in runs})
    return StudyReport(
        title="Depth, with and without shortcuts",
        claim="A deeper plain network has a higher training error, so the cause is not overfitting. "
        "Shortcuts remove that.",
        findings=_findings(result, runs, depths),
        charts={
            "training": _chart("Training error", "training_curve", runs, depths, "On each epoch's batches."),
            "test": _chart(
                "Test error", "test_curve", runs, depths, "On pictures that no network trained on."
            ),
        },
        table=Table(
            ["Network", "Parameters", "Final training error", "Final test error"],
            [
                [
                    seeds[0].name,
                    f"{seeds[0].parameters:,}",
                    _spread(seeds, "training_error"),
                    _spread(seeds, "test_error"),
                ]
                for seeds in runs.values()
            ],
        ),
    )


def _findings(result: DepthResult, runs: Histories, depths: list[int]) -> list[Finding]:
    shallow, deep = depths[0], depths[-1]
    error = {key: fmean(run.training_error for run in seeds) for key, seeds in runs.items()}
    test = {plain: fmean(run.test_error for run in runs[plain, deep]) for plain in (True, False)}
    twins = Finding(
        f"At {deep} layers, the test error is {test[True]:.1%} without shortcuts and {test[False]:.1%} with "
        "them."
    )
    if shallow == deep:
        return [twins, Finding("The claim compares depths, so it takes two or more in --depths.")]

    if result.chance - error[True, shallow] < LEAST_LEAD:
        text = (
            f"Even at {shallow} layers, the plain network's final training error is "
            f"{error[True, shallow]:.1%}, and chance is {result.chance:.1%}."
        )
        return [Finding(f"{text} It has learned too little for depth to show: give more --epochs."), twins]

    plain_text, residual_text = (
        f"{'Without' if plain else 'With'} shortcuts, the final training error is "
        f"{error[plain, shallow]:.1%} at {shallow} layers and {error[plain, deep]:.1%} at {deep}: "
        f"{points(error[plain, deep] - error[plain, shallow])}."
        for plain in (True, False)
    )
    harmed = _rises(runs[True, shallow], runs[True, deep], result.train.images)
    plain_text += {
        True: " The deeper one fits even its own training pictures worse, which overfitting cannot explain.",
        False: " Depth did not harm the plain network here.",
        None: " That may be chance: the seeds disagree, or the pictures are too few.",
    }[harmed]
    cured = error[False, deep] - error[False, shallow] <= NOTICEABLE if harmed else None  # if there was harm
    residual_text += " Depth did harm in spite of the shortcuts." if cured is False else ""
    return [Finding(plain_text, harmed), Finding(residual_text, cured), twins]


def _rises(shallow: list[History], deep: list[History], images: int) -> bool | None:
    """True if the training error clearly rises for every seed, False if it rises for none, or else None."""
    before, after = (np.array([run.training_error for run in seeds]) for seeds in (shallow, deep))
    noise = 2 * np.sqrt((before * (1 - before) + after * (1 - after)) / images)
    if (after - before > noise.clip(min=NOTICEABLE)).all():
        return True
    return False if (after - before <= NOTICEABLE).all() else None


def _chart(title: str, curve: str, runs: Histories, depths: list[int], caption: str) -> Chart:
    colours = dict(zip(depths, palette(len(depths)), strict=True))
    series = []
    for (plain, depth), seeds in runs.items():
        epochs = [epoch for epoch, _ in getattr(seeds[0], curve)]
        errors = [[error for _, error in getattr(run, curve)] for run in seeds]
        series.append(banded(seeds[0].name, epochs, errors, colours[depth], "dashed" if plain else "line"))
    x, y = Axis("epoch", "count", (0, None)), Axis("wrong answers", "percent", (0, 1))
    return Chart(title, x, y, series, caption, legend_columns=4 if len(depths) < 3 else 2)


def _spread(seeds: list[History], error: str) -> str:
    values = [getattr(run, error) for run in seeds]
    return f"{fmean(values):.1%}" + (f" ({min(values):.1%} to {max(values):.1%})" if len(values) > 1 else "")
