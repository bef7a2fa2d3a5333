"""The lesion study's page."""

from statistics import fmean, median

import numpy as np

from resnetkit.reports.charts import BLUE, GREY, ORANGE, PURPLE, Axis, Chart, Series
from resnetkit.reports.studies.page import (
    LEAST_LEAD,
    Finding,
    StudyReport,
    Table,
    banded,
    block_name,
    points,
)
from resnetkit.studies.lesion import LesionResult, SingleDeletions

# Harm is the share of a network's lead over chance that a lesion takes away.
SLIGHT, GRADUAL = 0.1, 0.25  # of the median deletion; and of each block, when several are deleted or moved


def report(result: LesionResult) -> StudyReport:
    residual = result.residual
    charts = {"single": _singles_chart(result)}
    if result.several:
        line = banded(residual.name, *_by_count(result), BLUE, "points")
        charts["several"] = _chart(result, "Several blocks deleted", Axis("blocks deleted", "count"), [line])
    if result.shuffles:
        taus, errors = np.transpose([(1, residual.error), *((s.tau, s.error) for s in result.shuffles)])
        x, marks = (
            Axis("Kendall's tau (1 is the trained order)"),
            Series("one order", taus, errors, BLUE, "marks"),
        )
        charts["swapped"] = _chart(result, "Blocks swapped", x, [marks])
    rows = [(block_name(d.block, d.keeps_shape), f"{d.error:.1%}") for d in residual.deletions]
    return StudyReport(
        title=f"Lesions of {residual.name}",
        claim="A ResNet acts as an ensemble: it survives losing a block, and fails gradually as it loses "
        "more.",
        findings=_findings(result),
        charts=charts,
        table=Table(["Deleted block", "Error"], [("none", f"{residual.error:.1%}"), *rows]),
    )


def _findings(result: LesionResult) -> list[Finding]:
    residual = result.residual
    if result.chance - residual.error < LEAST_LEAD:
        text = (
            f"Whole, {residual.name} has an error of {residual.error:.1%}, and chance is {result.chance:.1%}."
        )
        return [
            Finding(f"{text} It has too little to lose for lesions to show anything: train it for longer.")
        ]
    return [
        _one_deleted(result),
        *([_several_deleted(result)] if result.several else []),
        *([_swapped(result)] if result.shuffles else []),
        *([_beside_plain(result, result.plain)] if result.plain else []),
    ]


def _one_deleted(result: LesionResult) -> Finding:
    residual = result.residual
    typical, worst = _typical(residual), max(residual.deletions, key=lambda deletion: deletion.error)
    return Finding(
        f"Whole, {residual.name} has an error of {residual.error:.1%}. Without one block, the median is "
        f"{typical:.1%}. The worst to lose is block {block_name(worst.block, worst.keeps_shape)}: "
        f"{worst.error:.1%}.",
        _harm(result, residual, typical) < SLIGHT,
    )


def _several_deleted(result: LesionResult) -> Finding:
    counts, errors = _by_count(result)
    means = errors.mean(axis=0)
    steps = ", ".join(
        f"{error:.1%} without {count}" for count, error in zip(counts[1:], means[1:], strict=True)
    )
    steepest = float((np.diff(means) / np.diff(counts)).max())
    text = (
        f"It has {len(result.residual.deletions)} blocks, and its error is {steps}. At its steepest, that is "
        f"{points(steepest)} for each further block."
    )
    return Finding(text, _harm(result, result.residual, means[0] + steepest) < GRADUAL)


def _swapped(result: LesionResult) -> Finding:
    most = max(shuffle.swaps for shuffle in result.shuffles)
    first = fmean(shuffle.error for shuffle in result.shuffles if shuffle.swaps == 1)
    tau, last = np.mean([(s.tau, s.error) for s in result.shuffles if s.swaps == most], axis=0)
    more = f", and {most} swaps (Kendall's tau {tau:.2f}) give {last:.1%}" if most > 1 else ""
    return Finding(
        f"One swap of two blocks gives {first:.1%}{more}.",
        _harm(result, result.residual, first) < 2 * GRADUAL,
    )


def _beside_plain(result: LesionResult, plain: SingleDeletions) -> Finding:
    text = (
        f"Without shortcuts, {plain.name} goes from {plain.error:.1%} to a median of {_typical(plain):.1%} "
        f"when it loses one block; chance is {result.chance:.1%}."
    )
    if result.chance - plain.error < LEAST_LEAD:
        return Finding(f"{text} It has too little to lose for a comparison.")
    harms = [_harm(result, one, _typical(one)) for one in (plain, result.residual)]
    return Finding(text, harms[0] > harms[1])


def _typical(singles: SingleDeletions) -> float:
    return median([deletion.error for deletion in singles.deletions] or [singles.error])


def _harm(result: LesionResult, singles: SingleDeletions, error: float) -> float:
    return float((error - singles.error) / (result.chance - singles.error))


def _by_count(result: LesionResult) -> tuple[list[int], np.ndarray]:
    """How many blocks were deleted, from none up, and a row of the errors for each seed."""
    rows: dict[int, list[float]] = {}
    for trial in result.several:
        rows.setdefault(trial.seed, [result.residual.error]).append(trial.error)
    return [0, *sorted({len(trial.blocks) for trial in result.several})], np.array(list(rows.values()))


def _singles_chart(result: LesionResult) -> Chart:
    series, ends = [], (0, len(result.residual.deletions) - 1)
    for singles, colour in ((result.residual, BLUE), (result.plain, ORANGE)):
        if singles and singles.deletions:
            blocks, errors = np.transpose(
                [(deletion.block, deletion.error) for deletion in singles.deletions]
            )
            series.append(Series(singles.name, blocks, errors, colour, "points"))
            series.append(Series(f"{singles.name} whole", ends, [singles.error] * 2, colour, "dashed"))
    if reshaping := [(d.block, d.error) for d in result.residual.deletions if not d.keeps_shape]:
        blocks, errors = np.transpose(reshaping)
        series.append(Series("changes shape", blocks, errors, PURPLE, "marks"))
    return _chart(result, "One block deleted", Axis("block", "count"), series)


def _chart(result: LesionResult, title: str, x: Axis, series: list[Series]) -> Chart:
    places = np.concatenate([np.asarray(one.x) for one in series])
    chance = Series("chance", (places.min(), places.max()), [result.chance] * 2, GREY, "dotted")
    return Chart(title, x, Axis("wrong answers", "percent", (0, 1)), [*series, chance])
