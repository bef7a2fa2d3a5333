"""The lesion study's page."""

from statistics import fmean, median
from typing import TYPE_CHECKING

import numpy as np

from resnetkit.reports.charts import BLUE, GREY, ORANGE, PURPLE, Axis, Chart, Series
from resnetkit.reports.studies.story import Finding, Story, Table, banded, pictures_used, seeds_used
from resnetkit.support.text import counted

if TYPE_CHECKING:
    from resnetkit.studies.lesion import LesionResult, Singles

# Harm is the share of a network's lead over chance that a lesion takes away.
SLIGHT, GRADUAL = 0.1, 0.5
LEAST_LEAD = 0.1  # in points of error; with less, harm cannot be told from noise

ERROR = Axis("wrong answers", "percent", (0, 1))


def story(result: "LesionResult") -> Story:
    residual = result.residual
    charts = {"single": _singles_chart(result)}
    if result.several:
        counts, errors = _several(result)
        line = banded(residual.name, counts, errors, BLUE, "points")
        charts["several"] = Chart(
            "Several blocks deleted", Axis("blocks deleted", "count"), ERROR, [line, _chance(result, counts)]
        )
    if result.shuffles:
        taus, errors = _shuffles(result)
        line, x = (
            banded(residual.name, taus, errors, BLUE, "points"),
            Axis("Kendall's tau (1 is the trained order)"),
        )
        charts["swapped"] = Chart("Blocks swapped", x, ERROR, [line, _chance(result, taus)])
    rows = [["None", f"{residual.error:.1%}"]]
    rows += [
        [f"{d.block}{'' if d.keeps_shape else ' (changes shape)'}", f"{d.error:.1%}"]
        for d in residual.deletions
    ]
    return Story(
        title=f"Lesions of {residual.name}",
        claim="A residual network acts as an ensemble: it survives losing a block, and fails gradually as "
        "it loses more.",
        findings=_findings(result),
        charts=charts,
        table=Table(["Deleted block", "Error"], rows),
        method=[
            f"Errors are on {pictures_used(result.origin)}, with one view. Nothing is trained again after a "
            "lesion.",
            "A deleted block loses its branch and keeps its shortcut. Random sets are drawn from the "
            "blocks that keep their shape, and only blocks of the same shape are swapped.",
            f"The claim is counted as supported if the median deletion costs under {SLIGHT:.0%} of the "
            f"network's lead over chance, and the mildest random lesions under {GRADUAL:.0%}.",
            seeds_used(len({trial.seed for trial in result.several}) or 1),
        ],
    )


def _findings(result: "LesionResult") -> list[Finding]:
    residual = result.residual
    if result.chance - residual.error < LEAST_LEAD:
        return [
            Finding(
                f"Whole, {residual.name} has an error of {residual.error:.1%}, and chance is "
                f"{result.chance:.1%}. It has too little to lose for lesions to show anything: give a "
                "better trained --model."
            )
        ]

    def harm(error: float) -> float:
        return _harm(result, residual, error)

    typical, worst = _typical(residual), max(residual.deletions, key=lambda deletion: deletion.error)
    findings = [
        Finding(
            f"Whole, {residual.name} has an error of {residual.error:.1%}. Without one block, the median is "
            f"{typical:.1%}. The worst to lose is block {worst.block}"
            f"{'' if worst.keeps_shape else ', which changes shape'}: {worst.error:.1%}.",
            harm(typical) < SLIGHT,
        )
    ]
    if result.several:
        counts, errors = _several(result)
        steps = ", ".join(
            f"{error:.1%} without {count}"
            for count, error in zip(counts[1:], errors.mean(0)[1:], strict=True)
        )
        findings.append(
            Finding(
                f"Of its {len(residual.deletions)} blocks, the error is {steps}.",
                harm(errors.mean(0)[1]) < GRADUAL,
            )
        )
    if result.shuffles:
        (taus, errors), most = _shuffles(result), max(shuffle.swaps for shuffle in result.shuffles)
        text = f"One swap of two blocks gives {errors.mean(0)[1]:.1%}"
        text += (
            f", and {counted(most, 'swap')} (Kendall's tau {taus[-1]:.2f}) give {errors.mean(0)[-1]:.1%}."
            if most > 1
            else "."
        )
        findings.append(Finding(text, harm(errors.mean(0)[1]) < GRADUAL))
    if plain := result.plain:
        text = (
            f"{plain.name} goes from {plain.error:.1%} to a median of {_typical(plain):.1%} without one block"
        )
        learned = result.chance - plain.error >= LEAST_LEAD
        supports = _harm(result, plain, _typical(plain)) > harm(typical) if learned else None
        findings.append(Finding(f"{text}; chance is {result.chance:.1%}.", supports))
    return findings


def _typical(singles: "Singles") -> float:
    return median([deletion.error for deletion in singles.deletions] or [singles.error])


def _harm(result: "LesionResult", singles: "Singles", error: float) -> float:
    return float((error - singles.error) / (result.chance - singles.error))


def _by_seed(whole: float, trials: list[tuple[int, float]]) -> np.ndarray:
    """A row of errors for each seed, which starts with that of the whole network."""
    rows: dict[int, list[float]] = {}
    for seed, error in trials:
        rows.setdefault(seed, [whole]).append(error)
    return np.array(list(rows.values()))


def _several(result: "LesionResult") -> tuple[list[int], np.ndarray]:
    counts = [0, *sorted({len(trial.blocks) for trial in result.several})]
    return counts, _by_seed(result.residual.error, [(trial.seed, trial.error) for trial in result.several])


def _shuffles(result: "LesionResult") -> tuple[list[float], np.ndarray]:
    swaps = sorted({trial.swaps for trial in result.shuffles})
    taus = [1.0, *(fmean(trial.tau for trial in result.shuffles if trial.swaps == count) for count in swaps)]
    return taus, _by_seed(result.residual.error, [(trial.seed, trial.error) for trial in result.shuffles])


def _chance(result: "LesionResult", x: list[int] | list[float]) -> Series:
    return Series("chance", (min(x), max(x)), (result.chance,) * 2, GREY, "dotted")


def _singles_chart(result: "LesionResult") -> Chart:
    series = []
    for singles, colour in ((result.residual, BLUE), (result.plain, ORANGE)):
        if singles and singles.deletions:
            blocks, errors = zip(
                *((deletion.block, deletion.error) for deletion in singles.deletions), strict=True
            )
            series.append(Series(f"{singles.name} without the block", blocks, errors, colour, "points"))
            series.append(
                Series(f"{singles.name} whole", (0, blocks[-1]), (singles.error,) * 2, colour, "dashed")
            )
    if reshaping := [(d.block, d.error) for d in result.residual.deletions if not d.keeps_shape]:
        series.append(Series("changes shape", *np.transpose(reshaping), PURPLE, "marks"))
    series.append(_chance(result, [0, len(result.residual.deletions) - 1]))
    return Chart("One block deleted", Axis("block", "count"), ERROR, series)
