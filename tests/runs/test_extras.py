"""Callbacks, a loss of one's own, TensorBoard, folds, and corrected labels."""

import csv
import json
import os
import statistics
import tomllib
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

import resnetkit as rk
from resnetkit.data import DataOptions, open_dataset
from resnetkit.runs.label_tables import corrected
from tests.training.helpers import (
    TINY,
    Listener,
    blobs,
    records_of,
    same_model,
    small_net,
    stop_at,
)

pytestmark = pytest.mark.usefixtures("no_report")
FAST = TINY | {"accelerate": False}


def train(data, **options):
    return rk.train(data, **{"progress": Listener()} | FAST | options)


def rows_of(path):
    with Path(path).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


class Diary(rk.Callback):
    def __init__(self):
        self.events, self.losses = [], []

    def on_start(self, phase):
        self.events.append(("start", phase.step))

    def on_step(self, phase):
        self.losses.append(phase.loss)

    def on_epoch(self, phase, record):
        self.events.append((record["epoch"], record["step"]))
        phase.network.eval()

    def on_end(self, phase):
        self.events.append(("end", phase.step))


def test_a_callback_hears_of_steps_epochs_and_the_end_and_changes_nothing(data):
    options = {"epochs": 2.5, "holdout": 0, "log_every": 4}
    run = train(data, callbacks=[diary := Diary()], **options)
    assert diary.events == [("start", 0), (1, 6), (2, 12), (2.5, 15), ("end", 15)]
    assert len(diary.losses) == 15 and np.mean(diary.losses[:4]) == pytest.approx(records_of(run)[0]["loss"])
    assert same_model(run, train(data, **options))
    with pytest.raises(rk.UserError, match=r"resnetkit\.Callback"):
        train(data, callbacks=[print])


def next_class(outputs, targets):
    return F.cross_entropy(outputs, (targets + 1) % 3)


def test_a_loss_of_ones_own_is_what_is_learnt_and_resumes_only_with_it(data, resnet):
    whole = train(data, loss=next_class)
    assert [one.label for one in rk.load(whole).predict(blobs(3, seed=2)[0])] == ["1", "2", "0"]
    with pytest.raises(KeyboardInterrupt, match=r"resnetkit\.resume"):
        train(data, loss=next_class, out="run", progress=stop_at(4))
    assert "your own loss, next_class" in resnet("resume", "run").stderr
    with pytest.raises(rk.UserError, match="loss was 'next_class'"):
        rk.resume("run", loss=F.cross_entropy, progress=Listener())
    assert same_model(rk.resume("run", loss=next_class, progress=Listener()), whole)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "focal"}, "must be a function"),
        ({"loss": torch.nn.CrossEntropyLoss(reduction="none")}, "one number"),
        ({"loss": next_class, "class_weights": {"0": 2}}, "Put them into yours"),
        ({"loss": next_class, "label_smoothing": 0.3}, "no effect"),
        ({"loss": torch.nn.Bilinear(3, 3, 1)}, "would not be trained"),
        ({"folds": 1}, "folds"),
        ({"folds": 90}, "at most 32"),
        ({"corrections": "absent.csv"}, "no table of corrections"),
    ],
)
def test_mistakes_are_named(data, options, message):
    with pytest.raises(rk.UserError, match=message):
        train(data, **options)


def test_tensorboard_has_the_records_once_after_a_resume(data):
    reading = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    with pytest.raises(KeyboardInterrupt):
        train(data, out="run", log="tensorboard", progress=stop_at(7))
    run = rk.resume("run", progress=Listener())
    events = reading.EventAccumulator("run/tensorboard").Reload().Scalars("loss")
    assert [event.step for event in events] == [record["step"] for record in records_of(run)]
    assert [event.value for event in events] == pytest.approx([record["loss"] for record in records_of(run)])


def test_part_of_an_epoch_is_shown_as_that(data):
    shown = []

    class Statuses(Listener):
        def task(self, description, total=None, unit=""):
            return nullcontext(lambda units, status="", slowdown=1: shown.append(status))

    train(data, epochs=0.5, holdout=0, progress=Statuses())
    assert [status.split(",")[0] for status in shown if status] == [
        f"epoch {done}/0.5" for done in ("0.17", "0.33", "0.50")
    ]


@pytest.fixture
def table():
    """48 photos of 16 patients, of which the first is mislabelled."""
    images, labels = blobs(48)
    names = ["=red", "007", "grün"]
    lines = ["file,label,group"]
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        Image.fromarray(image).save(f"{number}.png")
        lines.append(f"{number}.png,{names[label if number else 1]},patient{number // 3}")
    Path("photos.csv").write_text("\n".join(lines), encoding="utf-8")
    return "photos.csv"


def test_folds_keep_groups_together_and_answer_each_picture_once(table, resnet):
    options = "--folds", 3, "--epochs", 10, "--no-accelerate", "--out", "run", "--json"
    folds = json.loads(resnet("train", table, "--set", "widths=16,16,16", *options).stdout)["folds"]
    rows = rows_of("run/out-of-fold.csv")
    fold_of = {int(Path(row["path"]).stem): row["fold"] for row in rows}
    assert len(rows) == len(fold_of) == 48
    assert all(fold_of[number] == fold_of[number - number % 3] for number in fold_of)
    scores = [np.mean([r["label"] == r["predicted"] for r in rows if r["fold"] == fold]) for fold in "123"]
    assert folds["scores"] == pytest.approx(scores) and min(scores) > 0.8
    assert (folds["mean"], folds["std"]) == pytest.approx((statistics.mean(scores), statistics.stdev(scores)))
    first = rows_of("run/suspects.csv")[0]
    assert (Path(first["path"]).name, first["label"], first["predicted"]) == ("0.png", "007", "'=red")
    assert "Accuracy over 3 folds: mean " in resnet("resume", "run").stdout


def test_no_fold_learns_from_its_own_pictures_and_a_stopped_one_goes_on():
    """A module that remembers noise would score well on a fold if it were carried on to the next."""
    data = np.random.default_rng(0).integers(0, 256, (60, 8, 8, 3), np.uint8), np.arange(60) % 2

    def options():
        torch.manual_seed(0)
        module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 2))
        return {"model": module, "folds": 3, "epochs": 8, "size": 8, "translate": 0, "accelerate": False}

    whole = rk.train(data, progress=Listener(), flip=False, **options())
    assert records_of(whole)[-1]["accuracy"] > 0.9 and max(whole.folds["scores"]) < 0.8
    with pytest.raises(KeyboardInterrupt):
        rk.train(data, out="run", progress=stop_at(3), flip=False, **options())
    run = rk.resume("run", data=data, model=options()["model"], progress=Listener())
    assert run.folds == whole.folds and same_model(run, whole)


def test_a_table_corrected_in_a_spreadsheet_gives_the_run_of_corrected_data(table):
    train(table, folds=2, epochs=1, out="first")
    ids = {Path(row["path"]).name: row["id"] for row in rows_of("first/out-of-fold.csv")}
    fixes = [
        "Path;Label;ID",
        f"moved.png;=red;{ids['0.png']}",
        f"1.png;7;{ids['1.png']}",
        f";;{ids['5.png']}",
    ]
    Path("fixed.csv").write_text("\r\n".join(fixes), encoding="utf-16")
    run = train(table, corrections="fixed.csv", progress=(heard := Listener()))
    assert "Corrected 1 label (0 in the test split), and left out 1 picture." in heard.notes
    score = rk.evaluate(run, table, "train", progress=Listener())

    text = Path(table).read_text(encoding="utf-8").replace("\n0.png,007", "\n0.png,=red")
    Path(table).write_text(text.replace("\n5.png,grün,patient1", ""), encoding="utf-8")
    again = train(table)
    assert same_model(run, again)
    assert score.correct == rk.evaluate(again, table, "train", progress=Listener()).correct

    Path("fixed.csv").write_text(f"id,label\n{ids['0.png']},grun\n")
    with pytest.raises(rk.UserError, match=r"Line 2 of .*Did you mean grün"):
        train(table, corrections="fixed.csv")


def test_a_correction_may_name_its_picture_from_the_current_folder(table):
    dataset = open_dataset(Path(table).absolute())
    Path("fixed.csv").write_text(f"path,label\n{os.path.relpath(Path(table).parent / '0.png')},=red\n")
    changed = corrected(dataset, ["fixed.csv"], Listener()).labels != dataset.labels
    assert [Path(dataset.store.images.names[row]).name for row in np.flatnonzero(changed)] == ["0.png"]


def test_a_runs_config_on_other_data_keeps_what_was_asked_and_chooses_the_rest_again(data):
    first = rk.train(data, widths=(4, 8, 8), epochs=1, accelerate=False, progress=Listener())
    config = first.run / "config.toml"
    config.write_text(config.read_text().replace("translate = 1\npadding", "translate = 2\npadding"))
    second = rk.train(blobs(30, side=20), config=config, progress=Listener())
    tables = tomllib.loads((second.run / "config.toml").read_text())
    recipe, augmentation = tables["recipe"], tables["augmentation"]
    assert (recipe["size"], recipe["epochs"], augmentation["translate"]) == ([20, 20], 1, 2)


def test_a_module_that_has_been_trained_is_fine_tuned_on_photos():
    module, options = small_net(), {"epochs": 1, "size": 16, "accelerate": False, "progress": Listener()}
    data = blobs(18, side=70)
    assert [rk.train(data, model=module, **options).recipe for _ in range(2)] == ["scratch", "finetune"]


@pytest.mark.parametrize(
    ("labels", "task", "cell", "expected"),
    [
        ([0, 1, 1, 0], "single-label", "1", 1),
        ([[1, 0], [0, 1], [0, 1], [1, 1]], "multi-label", "1;0", [True, True]),
        ([[1, 0], [0, 1], [0, 1], [1, 1]], "multi-label", "", [False, False]),
        ([[1.5, 2], [3, 4], [5, 6], [7, 8]], "regression", "'-1; 2e3", [-1, 2000]),
    ],
)
def test_a_correction_reaches_its_picture_in_each_task_though_that_has_a_copy(labels, task, cell, expected):
    dataset = open_dataset((blobs(3)[0][[0, 0, 1, 2]], np.array(labels)), options=DataOptions(task=task))
    name, fingerprint = dataset.train.names[0], dataset.train.fingerprints[0]
    Path("fixed.csv").write_text(f"path,label,id\n{name},{cell},p{fingerprint:016x}\n")
    assert corrected(dataset, ["fixed.csv"], Listener()).labels.tolist() == [expected, *labels[1:]]
