"""Each page's words follow from its numbers, whichever way they fall."""

import math

import pytest

from resnetkit.reports.charts import power_of_ten
from resnetkit.reports.studies import gradients, identity, lesion, paths
from resnetkit.reports.studies.page import study_page
from resnetkit.studies.gradients import ALIVE, GradientNorms, GradientResult, fate
from resnetkit.studies.identity import Deepening, IdentityResult, Responses
from resnetkit.studies.lesion import Deletion, LesionResult, MultipleDeletion, SingleDeletions
from resnetkit.studies.paths import PathResult
from resnetkit.studies.sample import SampleInfo
from resnetkit.studies.statistics import BlockStatistics
from tests.reports.reading import Page

ORIGIN = SampleInfo("<b>", "test", 10, 10, (8, 8), (8, 8))


def gradient_report(plain, residual, depth=1202):
    probes = [
        GradientNorms(depth, is_plain, batch_norm, init, 0, fate([norm] * 3), [norm] * 3, [norm] * 3)
        for is_plain, norm in ((True, plain), (False, residual))
        for batch_norm in (True, False)
        for init in ("default", "he")
    ]
    return gradients.report(GradientResult(ORIGIN, ALIVE, probes))


def test_overflow_is_called_overflow_and_never_a_number():
    report = gradient_report(plain=0.0, residual=math.nan)
    page = Page(study_page(report, "gradients", None, GradientResult(ORIGIN, ALIVE, [])))
    assert "The claim is contradicted here" in page.texts
    assert "underflows to zero at 1202 layers. The residual network's overflows at 1202 layers." in page.text
    assert not {"nan", "inf", "(nan)", "(inf)"} & set(page.text.split())
    assert "pictures of <b>" in page.text


@pytest.mark.parametrize(("plain", "verdict"), [(1e-9, "supported"), (1e9, "supported"), (1.0, "not tested")])
def test_shortcuts_get_credit_only_where_the_plain_gradient_fails(plain, verdict):
    assert gradient_report(plain, residual=1.0).verdict == verdict


def test_shallow_networks_say_nothing_of_hundreds_of_layers():
    assert (
        gradient_report(1e-9, 1.0, depth=14).verdict
        == gradient_report(1.0, 1e9, depth=56).verdict
        == "not tested"
    )


@pytest.mark.parametrize(
    ("ratio", "change", "verdict"),
    [
        (0.3, 0, "supported"),
        (0.39, 0, "partly supported"),
        (2, 0, "partly supported"),
        (2, 0.1, "contradicted"),
    ],
)
def test_identity(ratio, change, verdict):
    responses = [Responses("resnet8", False, [1.0]), Responses("plain8", True, [0.99])]
    blocks, untrained = ([BlockStatistics(0, True, 1, size, size)] for size in (ratio, 0.41))
    result = IdentityResult("resnet8", ORIGIN, blocks, untrained, responses, Deepening(1, 2, 5, change, 10))
    assert identity.report(result).verdict == verdict


@pytest.mark.parametrize(
    ("whole", "without", "verdict"),
    [(0.1, 0.11, "supported"), (0.1, 0.6, "contradicted"), (0.9, 0.9, "not tested")],
)
def test_lesion(whole, without, verdict):
    singles = SingleDeletions("resnet8", whole, [Deletion(0, True, without)])
    assert lesion.report(LesionResult(ORIGIN, 0.9, singles, None, [], [])).verdict == verdict


@pytest.mark.parametrize(("errors", "gradual"), [((0.2, 0.35, 0.6), True), ((0.2, 0.86, 0.9), False)])
def test_a_collapse_after_the_mildest_lesion_is_not_gradual(errors, gradual):
    singles = SingleDeletions("resnet20", 0.1, [Deletion(0, True, 0.11)])
    several = [
        MultipleDeletion(list(range(count)), 0, error) for count, error in zip((1, 2, 4), errors, strict=True)
    ]
    assert (
        lesion.report(LesionResult(ORIGIN, 0.9, singles, None, several, [])).findings[1].supports is gradual
    )


@pytest.mark.parametrize(
    ("shares", "verdict"), [([0.8, 0.1, 0.1], "supported"), ([0.1, 0.1, 0.8], "contradicted")]
)
def test_paths(shares, verdict):
    result = PathResult("resnet8", ORIGIN, 2, [0, 1, 2], [0.25, 0.5, 0.25], [[0, -1, -2]], [shares])
    report = paths.report(result)
    assert report.verdict == verdict
    assert report.findings[1].text.endswith("by about 0.1.")


def test_ticks_between_whole_powers_of_ten_are_numbers():
    assert [power_of_ten(power) for power in (-2.2, -0.6, 2.5, -400)] == ["6.3e-3", "0.25", "3.2e2", "1e-400"]
