"""The identity study's page."""

from statistics import median

from resnetkit.reports.charts import BLUE, GREY, ORANGE, PURPLE, Axis, Chart, Series
from resnetkit.reports.studies.page import Finding, StudyReport, Table, block_name
from resnetkit.studies.identity import IdentityResult

ALIKE = 0.05  # a relative difference of responses that decides nothing
LEARNED = 0.9  # of an untrained network's ratio: below this, training has made the residuals smaller
ROUNDING = 1e-5  # of the largest logit: what float32 alone may change


def report(result: IdentityResult) -> StudyReport:
    return StudyReport(
        title=f"What the blocks of {result.name} add",
        claim="A block learns a small correction F(x) = H(x) - x, and a block with zero weights passes its "
        "input on.",
        findings=[_corrections(result), *_control(result), *_responses(result), _deepening(result)],
        charts={
            "sizes": _sizes_chart(result),
            "ratios": _ratios_chart(result),
            "responses": _responses_chart(result, "Response of each 3x3 layer", "layer", ranked=False),
            "ranked": _responses_chart(result, "The same, largest first", "rank", ranked=True),
        },
        table=Table(
            ["Block", "Input x", "Residual F(x)", "F(x) over x"],
            [
                [
                    block_name(b.number, b.keeps_shape),
                    f"{b.input:.3f}",
                    f"{b.residual:.3f}",
                    f"{b.ratio:.2f}",
                ]
                for b in result.blocks
            ],
        ),
    )


def _corrections(result: IdentityResult) -> Finding:
    ratios = [block.ratio for block in result.blocks]
    typical, smaller = median(ratios), sum(ratio < 1 for ratio in ratios)
    text = (
        f"The median block's residual is {typical:.2f} times the size of its input. It is the smaller of "
        f"the two in {smaller} of {len(ratios)} blocks, and the ratios run from {min(ratios):.2f} to "
        f"{max(ratios):.2f}."
    )
    return Finding(text if typical < 1 else f"{text} That is no small correction.", typical < 1)


def _control(result: IdentityResult) -> list[Finding]:
    if not result.untrained:
        return []
    trained, untrained = (median(b.ratio for b in blocks) for blocks in (result.blocks, result.untrained))
    text = f"In an untrained network, the median is {untrained:.2f}"
    if trained < LEARNED * untrained:
        return [Finding(f"{text}, so training has made the residuals smaller.", True)]
    return [Finding(f"{text}, so training has not made them clearly smaller.", False)]


def _responses(result: IdentityResult) -> list[Finding]:
    if len(result.responses) < 2:
        return []
    (ours, theirs), plain = (median(one.deviations) for one in result.responses), result.responses[1].name
    text = f"The median layer's response is {ours:.2f} in {result.name} and {theirs:.2f} in {plain}."
    if abs(ours - theirs) < ALIKE * theirs:
        return [
            Finding(
                f"{text} They are too alike to tell, as after short training, which leaves batch norm's "
                "scales near 1."
            )
        ]
    ending = ", as here." if ours < theirs else "; here it is not."
    return [Finding(f"{text} The paper found the residual network's smaller{ending}", ours < theirs)]


def _deepening(result: IdentityResult) -> Finding:
    found = result.deepening
    change = f"change by at most {found.largest_change:.2g}" if found.largest_change else "do not change"
    return Finding(
        f"With a zeroed block after every block, {found.blocks_after} in place of {found.blocks_before}, "
        f"the logits {change}, and {found.same_answers:,} of {result.origin.images:,} answers stay "
        "the same.",
        found.largest_change <= ROUNDING * found.largest_logit,
    )


def _sizes_chart(result: IdentityResult) -> Chart:
    numbers = [block.number for block in result.blocks]
    series = [
        Series("input x", numbers, [block.input for block in result.blocks], GREY, "points"),
        Series("residual F(x)", numbers, [block.residual for block in result.blocks], BLUE, "points"),
    ]
    return Chart(
        "Input and residual", Axis("block", "count"), Axis("root mean square", limits=(0, None)), series
    )


def _ratios_chart(result: IdentityResult) -> Chart:
    series = [
        Series(label, [block.number for block in blocks], [block.ratio for block in blocks], colour, "bars")
        for label, keeps, colour in (("keeps its shape", True, BLUE), ("changes shape", False, ORANGE))
        if (blocks := [block for block in result.blocks if block.keeps_shape == keeps])
    ]
    if result.untrained:
        ratios = [block.ratio for block in result.untrained]
        series.append(Series("untrained", range(len(ratios)), ratios, PURPLE, "marks"))
    series.append(Series("as large as x", (-0.5, len(result.blocks) - 0.5), (1, 1), GREY, "dashed"))
    return Chart("Residual over input", Axis("block", "count"), Axis("size of F(x) over size of x"), series)


def _responses_chart(result: IdentityResult, title: str, x: str, ranked: bool) -> Chart:
    series = [
        Series(
            one.name,
            range(len(one.deviations)),
            sorted(one.deviations, reverse=True) if ranked else one.deviations,
            ORANGE if one.plain else BLUE,
            "dashed" if one.plain else "line",
        )
        for one in result.responses
    ]
    return Chart(title, Axis(x, "count"), Axis("standard deviation", limits=(0, None)), series)
