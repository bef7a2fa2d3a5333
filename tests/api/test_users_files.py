"""Commands delete and replace only what they wrote, and leave the data as it is."""

import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

import resnetkit as rk
from resnetkit.api.explain import _file_name
from resnetkit.data import open_dataset
from resnetkit.support.files import atomic
from tests.data.making import class_folders
from tests.training.helpers import TINY, Listener

MINE = (".thesis.partial", ".lock", "notes.txt")


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RESNETKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("resnetkit.api.results.write_run_report", lambda *args, **kwargs: None)
    return class_folders(Path("photos"), {"ant": 4, "bee": 4}, (16, 16))


def train(data="photos"):
    return rk.train(data, out="run", progress=Listener(), accelerate=False, **TINY | {"epochs": 1})


def test_a_failed_start_and_a_resumed_run_keep_the_users_files():
    Path("run").mkdir()
    for name in MINE:
        Path("run", name).write_text("mine")
    with pytest.raises(rk.UserError):
        train("nothing")
    train()
    with atomic(Path("run/whole")) as partial:
        partial.touch()
    partial.touch()  # as a kill leaves it
    Path("run/result.json").unlink()
    rk.resume("run", progress=Listener())
    assert [Path("run", name).read_text() for name in MINE] == ["mine"] * 3 and not partial.exists()


@pytest.mark.parametrize("name", ["gradients.json", "gradients.html", "figures/gradients-mine.svg"])
def test_a_study_replaces_no_file_of_the_users(name):
    Path("out/figures").mkdir(parents=True)
    Path("out", name).write_text("[]")
    with pytest.raises(rk.UserError, match="not from an earlier study"):
        rk.study("gradients", "photos", "out")


def test_maps_are_not_written_into_data():
    run = train()
    shutil.copytree("photos", "more/test")
    for inputs, out in ("photos/ant", "photos/maps"), ("photos", "photos/ant"), ("more", "more/test/a/maps"):
        with pytest.raises(rk.UserError, match="inside the data"):
            rk.explain(run, inputs, out)
    assert not list(Path().rglob("*.map.png"))


def test_maps_are_no_class_of_data_that_the_model_never_saw():
    other = class_folders(Path("other"), {"cat": 2, "dog": 2}, (16, 16))
    shutil.copy("photos/ant/0.png", "other/cat/street.map.png")
    run, digest = train(), open_dataset(other).digest
    for out in ("other/maps", "other/dog"):
        assert len(rk.explain(run, other, out).pictures) == 5
    assert open_dataset(other).digest == digest


def test_maps_of_files_with_one_name_each_get_a_name_at_once():
    class Counting(dict):
        looks = 0

        def __contains__(self, name):
            self.looks += 1
            return super().__contains__(name)

    taken = Counting()
    names = [_file_name(name, taken) for name in ["a-3.jpg", *["x/a.jpg", "y/A.png"] * 500]]
    assert names[:4] == ["a-3.map.png", "a.map.png", "A-2.map.png", "a-4.map.png"]
    assert len({name.lower() for name in names}) == len(names) and taken.looks < 3 * len(names)


@pytest.mark.parametrize("fit", ["stretch", "crop"])
def test_a_picture_of_one_row_gets_a_map(fit):
    torch.save(rk.create("resnet8").state_dict(), "in.pth")
    model = rk.import_checkpoint("in.pth", "model.safetensors", fit=fit).path
    result = rk.explain(model, [Image.new("RGB", size) for size in ((9000, 1), (1, 9000))], "maps")
    assert [min(Image.open(picture.file).size) for picture in result.pictures] == [1, 1]
