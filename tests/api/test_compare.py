import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest
from typer.testing import CliRunner

import resnetkit as rk
from resnetkit.cli.app import app
from resnetkit.runs.answers import PairedTest
from resnetkit.runs.comparison import short_names, verdict
from tests.reports.reading import Page
from tests.training.helpers import TINY, blobs

METRICS = {
    "single-label": "accuracy",
    "multi-label": "mean_average_precision",
    "regression": "mean_absolute_error",
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """For each task: its data, a run that barely learned, and one that learned."""
    folder, found = tmp_path_factory.mktemp("compared"), {}
    pictures, classes = blobs(140)
    labels = {
        "single-label": classes,
        "multi-label": np.eye(3, dtype=bool)[classes],
        "regression": classes * 2.5,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("resnetkit.reports.charts.Chart.svg", "")
        for task, y in labels.items():
            data = folder / f"{task}.npz"
            np.savez(data, x_train=pictures[:80], y_train=y[:80], x_test=pictures[80:], y_test=y[80:])
            common = TINY | {"task": task, "flip": False, "progress": rk.Progress()}
            poor = rk.train(
                data, out=folder / task / "poor", **common | {"epochs": 0.2, "lr": 1e-6, "rest_lr": 1e-6}
            )
            found[task] = data, poor, rk.train(data, out=folder / task / "&lt;good", **common | {"epochs": 6})
    return found


def resnet(*words):
    return CliRunner().invoke(app, ["compare", *map(str, words)], catch_exceptions=False)


@pytest.mark.parametrize("task", METRICS)
def test_the_run_that_learned_is_better_and_the_scores_are_the_runs_own(task, runs):
    _, poor, good = runs[task]
    found = rk.compare(poor, good, poor)
    scores = [getattr(run, METRICS[task]) for run in (poor, good)]
    test = found.runs[1].paired
    assert [test.baseline_score, test.score] == pytest.approx(scores) and test.pictures == 60
    assert [run.verdict for run in found.runs] == [None, "better", "within chance"]
    assert rk.compare([good, poor]).runs[1].verdict == "worse"
    assert found.settings["recipe.epochs"] == [0.2, 6, 0.2] and "seed" not in found.settings
    assert not any(key.startswith("from_data") for key in found.settings)


def test_the_p_value_is_mcnemars_for_the_mistakes_that_evaluate_lists(runs):
    data, *both = runs["single-label"]
    first, second = ({mistake.path for mistake in rk.evaluate(run, data).wrong} for run in both)
    expected = binomtest(len(first - second), len(first ^ second)).pvalue
    assert rk.compare(both).runs[1].paired.p_value == pytest.approx(expected)


def test_the_command_prints_and_draws_and_replaces_only_its_own_page(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, poor, good = runs["single-label"]
    assert "&lt;good is better than poor" in resnet(poor.run, good.run).stdout
    page = Page(Path("comparison.html").read_text(encoding="utf-8"))
    assert page.is_self_contained() and len(page.images("svg")) == 4
    assert "&lt;good is better" in page.text and str(data.parent) not in page.text

    monkeypatch.setattr("resnetkit.reports.charts.Chart.svg", "")
    assert json.loads(resnet(good.run, poor.run, "--json").stdout)["runs"][1]["verdict"] == "worse"
    Path("mine.html").write_text("mine")
    assert "--overwrite" in resnet(poor.run, good.run, "--page", "mine.html").stderr
    assert Path("mine.html").read_text() == "mine"
    assert resnet(poor.run, good.run, "--page", "mine.html", "--overwrite").exit_code == 0
    assert "is better" in Path("mine.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("task", METRICS)
def test_a_run_without_stored_answers_is_scored_again(task, runs, tmp_path):
    _, poor, good = runs[task]
    copy = shutil.copytree(good, tmp_path / "copy", ignore=shutil.ignore_patterns("answers.npz"))
    again, stored = (vars(rk.compare(poor, run).runs[1].paired) for run in (copy, good))
    assert again == pytest.approx(stored, rel=1e-3)


def test_runs_of_the_first_release_are_compared_without_a_test_if_their_data_is_gone():
    found = rk.compare(Path(__file__).parents[1].glob("fixtures/1/*-finished"))
    assert sorted(found.settings["recipe.name"]) == ["paper", "quick"] and found.runs[1].paired is None


def test_what_cannot_be_compared_gets_one_line(runs, tmp_path):
    run, numbers = runs["single-label"][1].run, runs["regression"][1].run
    stopped = shutil.copytree(run, tmp_path / "stopped", ignore=shutil.ignore_patterns("result.json"))
    damaged = shutil.copytree(run, tmp_path / "damaged")
    (damaged / "metrics.jsonl").write_text('{"epoch')
    for others, message in [
        ([damaged], "metrics.jsonl is damaged"),
        ([], "two or more"),
        ([numbers], "share no score"),
        ([stopped], "resnet resume"),
        ([tmp_path], "not the folder of a run"),
    ]:
        result = resnet(run, *others, "--page", tmp_path / "page.html")
        assert (result.exit_code, result.stderr.count("\n")) == (1, 1) and message in result.stderr


def test_more_tests_take_a_smaller_p_value():
    test = PairedTest(100, 0.5, 0.7, p_value=0.03)
    assert [verdict(test, "accuracy", count) for count in (1, 2)] == ["better", "within chance"]


def test_names_are_as_short_as_tells_the_runs_apart():
    assert short_names([Path("x/a/run"), Path("x/b/run")]) == ["a/run", "b/run"]
