"""Files that earlier releases wrote still open, answer as they did, and resume. See fixtures/make.py."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import resnetkit as rk
from resnetkit.inference import model_file
from resnetkit.runs import config_file, result
from resnetkit.training import checkpoints
from tests.training.helpers import Listener, records_of

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("fixtures/*/answers.json"))
RECIPES = ["quick", "paper"]


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def answers(request, tmp_path, monkeypatch):
    """Enters a copy of one release's folder, and gives what its models said of the test pictures."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))
    monkeypatch.setattr("resnetkit.api.results.write_run_report", lambda *args, **kwargs: None)
    return json.loads(Path("answers.json").read_text())


def assert_answers(run, expected, tolerance):
    found = rk.load(run, device="cpu").predict(np.load("pictures.npz")["x_test"])
    labels, probabilities, _ = zip(*expected, strict=True)
    assert tuple(one.label for one in found) == labels
    assert [one.probability for one in found] == pytest.approx(probabilities, abs=tolerance)
    return found


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_model_file_answers_as_it_did(answers, recipe):
    found = assert_answers(f"{recipe}-finished/model.safetensors", answers[recipe], 1e-4)
    assert [one.reason for one in found] == [reason for *_, reason in answers[recipe]]


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_finished_run_gives_its_result_and_knows_its_pictures(answers, recipe):
    run = rk.resume(f"{recipe}-finished", progress=Listener())
    assert (run.recipe, run.classes, run.total) == (recipe, ["red", "green", "blue"], 12)
    assert rk.evaluate(run, "pictures.npz").correct == run.correct
    arrays = np.load("pictures.npz")
    mixed = [np.concatenate([arrays[f"{axis}_train"], arrays[f"{axis}_test"]]) for axis in "xy"]
    assert rk.evaluate(run, tuple(mixed), "all").training_copies >= 40


def test_an_earlier_run_is_single_label_and_can_get_a_threshold(answers):
    assert rk.load("quick-finished").task.name == "single-label"
    score = rk.calibrate("quick-finished", "pictures.npz", recall={"red": 1}, progress=Listener()).score
    assert score.per_class[0].threshold is not None
    with pytest.raises(rk.UserError, match="calibrated run is changed in place"):
        rk.calibrate("paper-finished", "pictures.npz", progress=Listener())
    assert rk.resume("quick-finished", progress=Listener()).accuracy == score.accuracy


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_stopped_run_goes_on_from_its_checkpoint(answers, recipe):
    heard, before = Listener(), records_of(f"{recipe}-stopped")
    run = rk.resume(f"{recipe}-stopped", progress=heard)
    assert "Resuming from step 7." in heard.notes
    assert before and records_of(run)[: len(before)] == before
    assert run.correct >= 10
    if recipe == "paper":  # Muon's arithmetic depends on the processor, and SGD's hardly does
        assert_answers(run, answers[recipe], 1e-3)


def test_an_earlier_config_starts_a_new_run(answers):
    run = rk.train(config="paper-finished/config.toml", out="again", progress=Listener())
    assert_answers(run, answers["paper"], 1e-3)


@pytest.fixture
def first_release(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASES[0], tmp_path / "copy"))
    monkeypatch.setattr("resnetkit.api.results.write_run_report", lambda *args, **kwargs: None)


@pytest.mark.parametrize("name", ["cut", "bypassed"])
def test_a_model_of_the_first_finetune_answers_as_it_did_and_can_be_a_start(first_release, name):
    expected, file = (
        json.loads(Path("finetune/answers.json").read_text())[name],
        f"finetune/{name}.safetensors",
    )
    assert [one.reason for one in assert_answers(file, expected, 1e-4)] == [reason for *_, reason in expected]
    assert rk.train("pictures.npz", model=file, accelerate=False, progress=Listener()).correct >= 8


def test_a_stopped_run_of_the_first_finetune_begins_again_and_loses_nothing(first_release):
    heard, before = Listener(), Path("finetune/stopped/checkpoint.safetensors").read_bytes()
    assert rk.resume("finetune/stopped", progress=heard).correct >= 8
    assert "layer_lr" in heard.notes[0] and "begins again under the new recipe" in heard.notes[1]
    assert Path("finetune/stopped/earlier-checkpoint.safetensors").read_bytes() == before


def test_a_config_of_the_first_finetune_starts_a_run_and_names_what_it_drops(first_release):
    rk.train(config="finetune/stopped/config.toml", progress=(heard := Listener()))
    assert all(name in heard.notes[0] for name in ("head_width", "stages", "epochs", "check_mirror"))
    assert Path("finetune/stopped/checkpoint.safetensors").exists()


def stored_version(path):
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["resnetkit"])["version"]


def test_every_version_has_a_fixture():
    readers = {
        "quick-finished/model.safetensors": (model_file.FORMAT, stored_version),
        "quick-stopped/checkpoint.safetensors": (checkpoints.FORMAT, stored_version),
        "quick-stopped/config.toml": (config_file.FORMAT, lambda path: int(path.read_text().split()[2])),
        "quick-finished/result.json": (result.FORMAT, lambda path: json.loads(path.read_text())["format"]),
    }
    for name, (newest, version_of) in readers.items():
        assert {version_of(folder / name) for folder in RELEASES} == set(range(1, newest + 1)), name


def test_a_result_from_a_later_release_is_not_called_damaged(answers):
    Path("quick-finished/result.json").write_text('{"format": 99}')
    with pytest.raises(rk.UserError, match="newer format"):
        rk.resume("quick-finished", progress=Listener())
