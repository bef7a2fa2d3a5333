"""Several labels, numbers, recall and class weights, through whole runs."""

import json
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

import resnetkit as rk
from tests.training.helpers import (
    TINY_OPTIONS,
    Listener,
    records_of,
    same_model,
    start_two,
    status_of,
    stop_at,
)

pytestmark = pytest.mark.usefixtures("no_report")
SMALL = {"widths": (8, 16, 16), "epochs": 8, "batch_size": 16, "accelerate": False}


def tinted(count, seed):
    """Noise in which each colour channel is brighter by an amount of its own, from 0 to 1."""
    random = np.random.default_rng(seed)
    amounts = random.random((count, 3))
    noise = random.integers(0, 60, (count, 16, 16, 3))
    return (noise + 190 * amounts[:, None, None]).astype(np.uint8), amounts


def save(labels_of, count=160):
    (x, y), (x_test, y_test) = tinted(count, 0), tinted(100, 1)
    np.savez("data.npz", x_train=x, y_train=labels_of(y), x_test=x_test, y_test=labels_of(y_test))
    return x_test, labels_of(y_test)


def test_several_labels_train_resume_and_score_as_scikit_learn_does():
    pictures, labels = save(lambda amounts: amounts > 0.5)
    run = rk.train("data.npz", progress=(heard := Listener()), **SMALL)
    assert heard.notes[0].startswith("Task: multi-label, since ")
    answers = [list(one.probabilities.values()) for one in rk.load(run).predict(pictures)]
    assert run.mean_average_precision == pytest.approx(average_precision_score(labels, answers), abs=1e-4)
    assert run.mean_average_precision > 0.9 and "validation_mean_average_precision" in records_of(run)[0]
    with pytest.raises(KeyboardInterrupt):
        rk.train("data.npz", out="run", progress=stop_at(11), **SMALL)
    assert same_model(rk.resume("run", progress=(heard := Listener())), run)
    assert heard.notes[0].startswith("Task: multi-label, since the labels were read so before.")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"recipe": "accurate", "epochs": 12},
        {"recipe": "paper", "model": "resnet8", "epochs": 8, "lr": 0.02},
    ],
)
def test_numbers_are_answered_in_the_users_units_from_whole_pictures(options):
    pictures, prices = save(lambda amounts: 200_000 + 50_000 * amounts[:, 0])
    run = rk.train("data.npz", progress=Listener(), **SMALL | {"widths": (8, 8, 8), "holdout": 0.3} | options)
    answers = np.array([[*one.values.values()] for one in rk.load(run).predict(pictures)])[:, 0]
    assert run.mean_absolute_error == pytest.approx(abs(answers - prices).mean(), rel=1e-3)
    assert run.mean_absolute_error < 0.4 * run.baseline_error and run.coverage > 0.75
    augmentation = tomllib.loads((run.run / "config.toml").read_text())["augmentation"]
    assert (augmentation["translate"], augmentation["min_area"]) == (0, 1)


def test_the_task_option_overrides_the_labels(resnet):
    save(lambda amounts: (4 * amounts[:, 0]).astype(int), count=48)
    options = "train", "data.npz", *TINY_OPTIONS, "--epochs", 1, "--no-accelerate", "--json"
    results = [json.loads(resnet(*options, *more).stdout) for more in ([], ["--task", "regression"])]
    assert [(one["task"], len(one["classes"])) for one in results] == [("single-label", 4), ("regression", 1)]
    assert "mean_absolute_error" in results[1] and "accuracy" not in results[1]


def test_a_recall_or_a_weight_finds_more_of_a_class_that_overlaps(resnet):
    noise = np.random.default_rng(2)
    save(lambda amounts: (amounts[:, 0] + noise.normal(0, 0.3, len(amounts)) > 0.65).astype(int), count=400)

    def recall_with(out, *options):
        options = *TINY_OPTIONS, "--epochs", 2, "--no-accelerate", "--out", out, *options
        said = resnet("train", "data.npz", *options).stdout
        return rk.evaluate(out, "data.npz", progress=Listener()).per_class[1].recall, said

    plain, _ = recall_with("plain")
    asked, said = recall_with("asked", "--recall", "1=0.95")
    weighted, _ = recall_with("weighted", "--class-weight", "1=8")
    assert plain < 0.85 < 0.9 <= min(asked, weighted)
    assert f"1 is found {asked:.1%} of the time. The price is " in said


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--recall", "defect=0.9"], "Unknown class 'defect'"),
        (["--recall", "1=95"], "recall"),
        (["--recall", "1=0.9", "--set", "holdout=0"], "needs validation pictures"),
        (["--class-weight", "1=0"], "class_weights"),
        (["--class-weight", "7=2"], "Unknown class '7'"),
    ],
)
def test_what_cannot_be_done_is_refused_before_training(options, message, resnet, data):
    assert message in resnet("train", data, *TINY_OPTIONS, *options).stderr
    assert not Path("runs").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@pytest.mark.parametrize("labels_of", [lambda a: a > 0.5, lambda a: 100 * a], ids=["labels", "numbers"])
def test_two_processes_take_the_steps_of_one_in_every_task_and_fold(labels_of, tmp_path, resnet):
    save(labels_of, count=64)
    options = "--epochs", 2, "--set", "batch_norm=false", "--set", "optimiser=sgd", "--lr", 0.01, "--folds", 2
    options = "train", "data.npz", *TINY_OPTIONS, *options, "--no-accelerate", "--json"
    one = json.loads(resnet(*options, "--out", "one").stdout)
    assert [status_of(process) for process in start_two(tmp_path, *options, "--out", "two")] == [0, 0]
    two = json.loads(Path("rank0.out").read_text())
    losses = [[record["loss"] for record in records_of(run)] for run in ("one", "two")]
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)
    assert two["folds"]["scores"] == pytest.approx(one["folds"]["scores"], rel=1e-2)
