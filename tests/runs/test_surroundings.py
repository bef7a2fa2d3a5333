"""What a whole run takes from the machine and from the data, and what it leaves alone."""

import base64
import io
import multiprocessing.process
import os
import re

import numpy as np
import pytest
import torch
from PIL import Image

import resnetkit as rk
from resnetkit.inference.prediction.scoring import Scorer
from resnetkit.support.threads import thread_quota
from tests.data.making import class_folders, photo
from tests.training.helpers import TINY, Listener, same_model

PHOTOS = {"recipe": "scratch", "model": "resnet8", "size": 16, "epochs": 1, "flip": False}


@pytest.fixture(autouse=True)
def picture_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("resnetkit.data.loading.cache.cache_folder", lambda: tmp_path / "cache")


def test_photos_that_exif_turns_are_upright_in_training_prediction_and_the_report(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # a viewer turns it clockwise
    for number in range(18):
        name = f"{'train' if number < 12 else 'test'}/{'ab'[number % 2]}/{number}.png"
        for folder in ("upright", "turned"):
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
        photo(number).save(tmp_path / "upright" / name)
        photo(number).transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned" / name, exif=exif)
    upright, turned = (rk.train(folder, progress=Listener(), **PHOTOS) for folder in ("upright", "turned"))
    assert same_model(upright, turned)
    ours, theirs = ([one.top for one in rk.predict(upright, folder)] for folder in ("upright", "turned"))
    assert ours == theirs

    first = re.search(
        r'<img src="data:image/png;base64,([^"]+)" alt="[^"]*?(\d+)\.png', turned.report.read_text()
    )
    shown = np.asarray(Image.open(io.BytesIO(base64.b64decode(first[1]))))
    assert np.array_equal(shown, rk.load(turned).preprocessing.resize(photo(int(first[2]))))


@pytest.mark.usefixtures("no_report")
def test_nothing_is_written_into_the_data(tmp_path):
    """Permissions do not stop root, so the times of change are compared too."""
    root = class_folders(tmp_path / "photos", {"a": 6, "b": 6})
    paths = [root, *root.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    before = {path: path.stat().st_ctime_ns for path in paths}
    rk.check(root)
    run = rk.train(root, progress=Listener(), **PHOTOS)
    assert rk.evaluate(run, root).total and len(rk.predict(run, root)) == 12
    assert {path: path.stat().st_ctime_ns for path in (root, *root.rglob("*"))} == before
    for path in paths:
        path.chmod(0o755)


@pytest.mark.usefixtures("no_report")
def test_photos_train_without_processes_and_so_without_shared_memory_or_a_main_guard(tmp_path, monkeypatch):
    def refuse(*args, **kwargs):
        raise AssertionError("a worker process or shared memory")

    monkeypatch.setattr(multiprocessing.process.BaseProcess, "start", refuse)
    monkeypatch.setattr(torch.Tensor, "share_memory_", refuse)
    monkeypatch.setattr(os, "fork", refuse, raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert rk.train(class_folders(tmp_path / "photos", {"a": 6, "b": 6}), progress=Listener(), **PHOTOS).total


@pytest.mark.usefixtures("no_report")
def test_threads_fit_the_quota(data, monkeypatch):
    """joblib reads a container's quota. Its own variable stands in for one."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    before, seen = torch.get_num_threads(), set()
    torch.set_num_threads(8)
    try:
        rk.train(data, progress=Listener(lambda _: seen.add(torch.get_num_threads())), **TINY | {"epochs": 1})
    finally:
        torch.set_num_threads(before)
    assert thread_quota() == 1 and seen == {1}


def test_each_test_picture_is_scored_once_and_only_after_the_last_step(data, no_report, monkeypatch):
    test_pictures, events = {picture.tobytes() for picture in np.load(data)["x_test"]}, []
    score = Scorer.score

    def watched(self, pictures, snapshot):
        events.extend("test" for picture in pictures if picture.tobytes() in test_pictures)
        return score(self, pictures, snapshot)

    monkeypatch.setattr(Scorer, "score", watched)
    rk.train(data, progress=Listener(lambda _: events.append("step")), **TINY)
    assert events.count("test") == 31 and events[-31:] == ["test"] * 31
