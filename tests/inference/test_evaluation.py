from dataclasses import replace

import numpy as np
import pytest

import resnetkit as rk
from resnetkit.data import open_dataset
from tests.inference.toys import CLASSES, save_photos, squares


def test_copies_of_training_pictures_are_left_out_and_counted(classifier):
    (seen, seen_labels, _), (new, new_labels, _) = squares(90, 0), squares(12, 77)
    data = np.concatenate([seen[:5], new]), np.concatenate([seen_labels[:5], new_labels])
    score = rk.evaluate(classifier, data)
    assert (score.split, score.total, score.training_copies, score.skipped) == ("all", 12, 5, 5)
    assert not score.seen_in_training
    assert rk.evaluate(classifier, data, "train").total == 17
    with pytest.raises(rk.UserError, match="--split train"):
        rk.evaluate(classifier, (seen, seen_labels))


def test_the_default_is_test_then_validation(classifier):
    parts = {
        name: squares(count, count)[:2] for name, count in (("train", 6), ("validation", 9), ("test", 12))
    }
    assert rk.evaluate(classifier, parts).total == 12
    del parts["test"]
    assert rk.evaluate(classifier, parts).split == "validation"
    with pytest.raises(rk.UserError, match="Choose from: train, validation"):
        rk.evaluate(classifier, parts, "test")


def test_a_runs_own_validation_split_is_found_again(classifier, tmp_path):
    photos = save_photos(tmp_path / "photos", 30)
    splits = open_dataset(photos).with_validation(0.3).splits
    ran = replace(classifier, fingerprints={name: split.fingerprints for name, split in splits.items()})
    score = rk.evaluate(ran, photos)
    assert (score.split, score.total, score.seen_in_training) == (
        "validation",
        len(splits["validation"]),
        True,
    )
    assert rk.evaluate(ran, photos, "train").total == len(splits["train"])


def test_wrong_unreadable_and_unknown_files_are_named(classifier, photos):
    (photos / CLASSES[0] / "0.png").rename(photos / "blue" / "0.png")
    (photos / CLASSES[1]).rename(photos / "green")
    (photos / "blue" / "empty.jpg").touch()
    score = rk.evaluate(classifier, photos)
    assert (score.correct, score.total, score.skipped) == (3, 4, 3)
    assert [(m.path.endswith("0.png"), m.label, m.predicted) for m in score.wrong] == [
        (True, "blue", CLASSES[0])
    ]
    assert {problem["error"] for problem in score.left_out} == {
        "the file is empty",
        "the model never saw the class green",
    }
