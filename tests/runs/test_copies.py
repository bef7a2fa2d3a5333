"""Copies of training pictures count in no score."""

import shutil
from pathlib import Path

import pytest

import resnetkit as rk
from resnetkit.data.audit import duplicates
from tests.data.making import class_folders, photo, write_photos
from tests.training.helpers import TINY, Listener

SIZE = (48, 48)


def save_again(folder, seeds, size=SIZE, quality=85):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        photo(seed, SIZE).resize(size).save(folder / f"again-{seed}.jpg", quality=quality)


@pytest.fixture
def run(tmp_path, monkeypatch, no_report):
    """Its test split has six pictures of its own, three that were saved again, one resized, and one exact."""
    monkeypatch.setenv("RESNETKIT_CACHE", str(tmp_path / "cache"))
    class_folders(Path("data"), {"train/a": 8, "train/b": 8, "val/a": 2, "test/a": 3, "test/b": 3}, SIZE)
    save_again(Path("data/test/a"), [0, 1, 2])
    save_again(Path("data/test/b"), [8], (36, 36))
    shutil.copy("data/train/b/1.png", "data/test/b/exact.png")
    heard = Listener()
    made = rk.train("data", out="run", progress=heard, accelerate=False, **TINY | {"epochs": 1})
    assert "Not scored: 5 test pictures that the model was trained on." in heard.notes
    return made


def counts(model, data, *split):
    score = rk.evaluate(model, data, *split, progress=Listener())
    return score.total, score.training_copies


def test_train_and_evaluate_leave_out_the_same_pictures_without_a_second_search(run, monkeypatch):
    monkeypatch.delattr(duplicates, "_candidates")
    assert run.total == 6 and counts(run, "data") == (6, 5)
    assert counts(run, "data", "train") == (16, 0)
    shutil.copy(run.model, "alone.safetensors")
    shutil.rmtree("data/train")
    assert counts("alone.safetensors", "data/test") == (6, 5)


def test_copies_that_are_made_later_are_left_out_too(run):
    save_again(Path("data/test/a"), [4], quality=70)
    assert counts(shutil.copy(run.model, "alone.safetensors"), "data") == (6, 6)

    for size in ((40, 40), (120, 120)):  # beside the small training pictures, the latter count as photos
        new = write_photos(Path(f"new-{size[0]}"), ["a/1.png", "b/2.png"], size, first_seed=100)
        save_again(new / "a", [5, 6, 7], size)
        assert counts(run, new) == counts(rk.load(run), new) == (2, 3)


@pytest.mark.parametrize(("gone", "missing"), [("data", 16), ("data/train/a", 8), ("run/config.toml", 16)])
def test_a_score_says_when_the_originals_are_not_there_to_compare_with(run, gone, missing):
    new = write_photos(Path("new"), ["a/1.png", "b/2.png"], SIZE, first_seed=100)
    heard = Listener()
    rk.evaluate(run.model, new, progress=heard)
    assert all(note.startswith("Read ") for note in heard.notes)
    Path(gone).rename("elsewhere")
    rk.evaluate(run.model, new, progress=heard)
    assert f"Could not find {missing} training pictures" in heard.notes[-1]
