"""Each task through evaluate, predict, explain, export and the report, with a network that is set by hand."""

import csv
import io
import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from sklearn import metrics
from torch import nn
from typer.testing import CliRunner

import resnetkit as rk
from resnetkit.api.report import write_run_report
from resnetkit.cli.app import app
from resnetkit.data import DataOptions, open_dataset
from resnetkit.inference import evaluate
from resnetkit.support.progress import SILENT
from tests.reports.reading import Page

NAMES = ("0", "1")


def brightness_module():
    """Its two outputs are the mean of the red and of the green channel."""
    filters, head = nn.Conv2d(3, 3, 1, bias=False), nn.Linear(3, 2, bias=False)
    filters.weight.data, head.weight.data = torch.eye(3)[..., None, None], torch.eye(2, 3)
    return nn.Sequential(filters, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)


def examples(task, count, seed):
    """Pictures whose labels follow their brightness, with some noise."""
    random = np.random.default_rng(seed)
    levels = random.uniform(40, 215, (count, 3))
    pictures = np.uint8(levels[:, None, None] + random.uniform(-40, 40, (count, 8, 8, 3)))
    truth = (levels[:, :2] / 255 - 0.45) / 0.225 + random.normal(0, 0.3, (count, 2))
    return pictures, {"single-label": truth.argmax(1), "multi-label": truth > 0, "regression": truth}[task]


@pytest.fixture(scope="module", params=["single-label", "multi-label", "regression"])
def case(request, tmp_path_factory):
    """A calibrated classifier that was read back from its file, and its data."""
    task, path = request.param, tmp_path_factory.mktemp("task") / "model.safetensors"
    splits = {
        "train": examples(task, 9, 0),
        "validation": examples(task, 200, 1),
        "test": examples(task, 120, 2),
    }
    raw = rk.Classifier.from_module(brightness_module(), NAMES, size=8, task=task)
    rk.calibrate(raw, splits, recall={} if task == "regression" else {"1": 0.99}, out=path, progress=SILENT)
    return rk.load(path, model=brightness_module()), splits


def as_labels(answers):
    return np.array(
        [
            [*one.values.values()]
            if one.values
            else [n in one.labels for n in NAMES]
            if one.probabilities
            else one.index
            for one in answers
        ]
    )


def test_evaluate_scores_the_answers_that_predict_gives(case):
    classifier, splits = case
    (pictures, labels), score = splits["test"], rk.evaluate(classifier, splits)
    answers = rk.predict(classifier, pictures)
    predicted = as_labels(answers)
    assert (score.task, score.split, score.total) == (classifier.task.name, "test", 120)
    if score.task == "regression":
        low, high = np.array([[*one.intervals.values()] for one in answers]).transpose(2, 0, 1)
        assert score.mean_absolute_error == pytest.approx(metrics.mean_absolute_error(labels, predicted))
        assert 0.85 < score.coverage == pytest.approx(((low <= labels) & (labels <= high)).mean())
        assert score.coverage < 0.95
    else:
        recalls = metrics.recall_score(labels, predicted, average=None)
        assert [one.recall for one in score.per_class] == pytest.approx(recalls)
        assert recalls[1] > 0.95 > recalls[0] and score.per_class[1].threshold < 0.5
        assert len(score.wrong) == (labels != predicted).reshape(120, -1).any(1).sum()


def test_the_onnx_file_gives_the_answers_that_predict_gives(case, tmp_path, monkeypatch, capsys):
    classifier, splits = case
    pictures, exported = splits["test"][0], rk.export(classifier, tmp_path / "model.onnx")
    session, answers = onnxruntime.InferenceSession(exported.path), rk.predict(classifier, pictures)
    first, second, unsure = session.run(None, {"images": pictures})
    assert unsure.tolist() == [one.unsure for one in answers]
    if classifier.task.name == "regression":
        np.testing.assert_allclose(first, as_labels(answers), atol=1e-5)
        np.testing.assert_allclose(second, [[*one.intervals.values()] for one in answers], atol=1e-5)
    else:
        assert (second == as_labels(answers)).all()
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (20, 10), "lime").save("photo.jpg")
    exec(exported.usage)
    start = {"single-label": "1 ", "multi-label": "['1'] ", "regression": "{'0': -2."}[classifier.task.name]
    assert capsys.readouterr().out.startswith(start)


@pytest.mark.parametrize("case", ["multi-label", "regression"], indirect=True)
def test_int8_is_measured_by_the_tasks_own_score(case, tmp_path):
    classifier, splits = case
    found = rk.export(classifier, tmp_path / "small.onnx", int8=True, data=splits, max_drop=0.1).comparison
    metric = classifier.task.metric
    assert getattr(found.float32, metric) == pytest.approx(getattr(rk.evaluate(classifier, splits), metric))
    assert getattr(found.int8, metric) == pytest.approx(getattr(found.float32, metric), abs=0.1)


def test_the_csv_holds_the_answers_and_keeps_names_as_text(case):
    classifier, file = replace(case[0], classes=("=1+1", "path")), io.StringIO()
    (answer, _) = rk.predict(classifier, [Image.new("RGB", (8, 8), "red"), b"no picture"], csv=file)
    row, broken = csv.DictReader(io.StringIO(file.getvalue()))
    assert broken["error"] and not broken["unsure"]
    if answer.values:
        cells = [float(row[f"{kind}_path"]) for kind in ("value", "low", "high")]
        assert cells == pytest.approx([answer.values["path"], *answer.intervals["path"]]) and cells[0] < 0
    else:
        assert row["labels" if answer.probabilities else "label"] == "'=1+1"


def test_a_map_shows_what_raises_its_own_output(case, tmp_path):
    picture = np.zeros((8, 8, 3), np.uint8)
    picture[:2, :2, 0] = picture[6:, 6:, 1] = 255
    if case[0].task.name == "regression":  # A folder that is named after the number is no class folder.
        for name in NAMES:
            (tmp_path / name).mkdir()
    for name, corner in ("0", 0.125), ("1", 0.875):
        (found,) = rk.explain(case[0], picture, tmp_path / f"maps{name}", label=name).pictures
        assert found.peak == pytest.approx((corner, corner), abs=0.1)


def test_the_report_has_the_tasks_own_parts(case, tmp_path):
    classifier, splits = case
    options = DataOptions(task=classifier.task.name)
    split = open_dataset(splits, options=options).splits["test"]
    found, path = evaluate(classifier, split), tmp_path / "report.html"
    settings = {} if classifier.task.name == "regression" else {"recall": {"1": 0.99}}
    write_run_report(
        path, classifier, found, split, title="t", records=[], settings=settings, notes=[], seconds=1
    )
    page, score = Page(path.read_text(encoding="utf-8")), found.metrics.per_class[1]
    charts = " ".join(image["alt"] for image in page.images("svg"))
    assert page.is_self_contained() and "Answered" in page.text
    if classifier.task.name == "regression":
        assert "predicted against true" in charts and f"{score.baseline_error:.4g}" in page.texts
    else:
        assert "ROC curve" in charts and "Precision and recall" in charts
        assert f"The price is {score.false_alarms} false alarms, {score.false_alarm_rate:.1%} of" in page.text


def test_the_commands_give_each_tasks_keys(case, tmp_path, monkeypatch):
    classifier, splits = case
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("resnetkit.inference.loading.load", lambda *_: classifier)
    np.savez("data.npz", x_test=splits["test"][0], y_test=splits["test"][1])
    Image.new("RGB", (8, 8), "lime").save("a.png")

    def run(line):
        return CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout

    keys = {
        "single-label": "label probability",
        "multi-label": "labels probabilities",
        "regression": "values intervals",
    }
    (answer,), score = (
        json.loads(run("predict m a.png --json")),
        json.loads(run("evaluate m data.npz --json")),
    )
    assert answer.keys() - {"index"} == {"path", "unsure", "reason", *keys[score["task"]].split()}
    assert score.keys() & {"accuracy", "mean_average_precision", "mean_absolute_error"} == {
        classifier.task.metric
    }
    assert run("evaluate m data.npz").lower().startswith(classifier.task.metric.replace("_", " "))
    assert "a.png" in run("predict m a.png")


def test_a_finished_run_gets_a_new_threshold_and_keeps_its_weights(tmp_path):
    parts = {name: examples("single-label", 150, seed) for seed, name in enumerate(("train", "test"))}
    np.savez(
        tmp_path / "data.npz",
        **{f"{a}_{n}": part[i] for n, part in parts.items() for i, a in enumerate("xy")},
    )
    options = {"widths": (8, 8, 8), "epochs": 2, "holdout": 0.4, "accelerate": False, "progress": SILENT}
    before = rk.train(tmp_path / "data.npz", out=tmp_path / "run", **options)
    weights = rk.load(before).network.state_dict()

    score = rk.calibrate(before, recall={"1": 0.4}, progress=SILENT).score
    after = rk.resume(before, progress=SILENT)
    assert 0.3 < score.per_class[1].recall < 0.75 and score.per_class[1].false_alarms <= 2
    assert (
        after.accuracy
        == score.accuracy
        == rk.evaluate(after, tmp_path / "data.npz").accuracy
        < before.accuracy
    )
    assert "The price is" in after.report.read_text(encoding="utf-8")
    assert "[recall]\n1 = 0.4" in (tmp_path / "run/config.toml").read_text()
    torch.testing.assert_close(rk.load(after).network.state_dict(), weights, rtol=0, atol=0)

    with pytest.raises(rk.UserError, match="not the pictures that the run held out"):
        rk.calibrate(after, examples("single-label", 30, 5), progress=SILENT)
    assert rk.calibrate(after, progress=SILENT).score.accuracy == before.accuracy
