from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics

import resnetkit as rk
from resnetkit.data import open_dataset
from resnetkit.inference import Evaluation
from tests.inference.toys import CLASSES, save_photos, squares


def evaluation(labels, predicted, confidence=None):
    labels, predicted = np.array(labels), np.array(predicted)
    confidence = np.full(len(labels), 0.5) if confidence is None else np.array(confidence)
    rest = (predicted, predicted, confidence, confidence, confidence < 0.6)
    return Evaluation("test", tuple("abcd"), True, 0, np.arange(len(labels)), labels, *rest)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=40))
def test_scores_are_scikit_learns(pairs):
    labels, predicted = zip(*pairs, strict=True)
    found = evaluation(labels, predicted)
    precision, recall, _, support = metrics.precision_recall_fscore_support(
        labels, predicted, labels=range(4), average=None, zero_division=np.nan
    )
    ours = np.array([(c.precision, c.recall, c.support) for c in found.per_class], float)
    np.testing.assert_allclose(ours, np.stack([precision, recall, support], 1))
    assert found.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(labels, predicted))
    assert (found.confusion() == metrics.confusion_matrix(labels, predicted, labels=range(4))).all()
    wilson = binomtest(found.correct, found.total).proportion_ci(method="wilson")
    assert found.interval == pytest.approx(tuple(wilson), abs=1e-6)


def test_calibration_error_by_hand():
    found = evaluation([0, 0, 0, 0], [0, 1, 0, 0], [1.0, 0.96, 0.55, 0.55])
    assert found.calibration_error == pytest.approx((0.48 + 0.45) / 2)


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
