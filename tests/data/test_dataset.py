from pathlib import Path

import numpy as np
import pytest

from resnetkit import UserError
from resnetkit.data import open_dataset
from tests.data.making import Notes, by_name, class_folders, photo

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 3), np.uint8)


def test_classes_are_matched_by_name_and_strangers_are_named(tmp_path):
    dataset = open_dataset(class_folders(tmp_path, {"cafe\u0301": 1, "dog": 1, "fox": 1}))
    matched = dataset.with_classes(["dog", "ant", "café"])
    assert matched.train.labels.tolist() == [2, 0]
    assert [problem.cause for problem in matched.left_out] == ["the model never saw the class fox"]
    with pytest.raises(UserError, match=r"knows none .*dog, fox.* ant, bee"):
        dataset.with_classes(["ant", "bee"])


def test_numbers_without_names_are_matched_by_place_but_folders_are_not(tmp_path):
    assert open_dataset((PIXELS[:2], [2, 0])).with_classes("abc").train.labels.tolist() == [2, 0]
    with pytest.raises(UserError, match="knows none"):
        open_dataset(class_folders(tmp_path, {"1": 1, "2": 1})).with_classes("abc")


def test_training_says_what_it_leaves_out(tmp_path):
    class_folders(tmp_path, {"train/a": 3, "train/b": 3, "test/a": 1, "test/z": 1})
    (tmp_path / "train/a/empty.jpg").touch()
    photo(0).save(tmp_path / "train/b/misfiled.png")
    dataset, notes = open_dataset(tmp_path), Notes()
    kept = dataset.for_training(notes)
    assert kept.classes == ("a", "b")
    gone = {"train/a/0.png", "train/b/misfiled.png", "test/z/0.png"}
    assert set(by_name(dataset, tmp_path)) - set(by_name(kept, tmp_path)) == gone
    assert all(any(str(Path(name)) in line for line in notes.lines) for name in [*gone, "empty.jpg"])
    assert len(dataset.for_training(keep_all=True).train) == 7


def test_one_class_cannot_be_trained_on(tmp_path):
    with pytest.raises(UserError, match=r"at least two classes.* only cats"):
        open_dataset(class_folders(tmp_path, {"cats": 2})).for_training()


def test_the_digest_follows_pixels_labels_and_splits():
    labels = np.arange(12) % 2
    changed = PIXELS.copy()
    changed[5, 0, 0, 0] ^= 1
    datasets = [open_dataset(data) for data in ((PIXELS, labels), (changed, labels), (PIXELS, labels[::-1]))]
    assert len({dataset.digest for dataset in [*datasets, datasets[0].with_validation()]}) == 4
    assert open_dataset((PIXELS.copy(), labels)).digest == datasets[0].digest


def test_statistics_and_an_even_sample():
    train = open_dataset((PIXELS, [0] * 10 + [1] * 2)).train
    mean, std = train.statistics()
    np.testing.assert_allclose(mean, PIXELS.mean((0, 1, 2)) / 255, atol=1e-4)
    np.testing.assert_allclose(std, PIXELS.std((0, 1, 2)) / 255, atol=1e-4)
    assert train.sample(5).counts().tolist() == [3, 2]
