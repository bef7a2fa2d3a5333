import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, mean_absolute_error

from resnetkit import UserError
from resnetkit.runs.answers import PICTURE_SCORES, Answers, paired_test


def answers(labels, outputs, classes="abc", first=0):
    return Answers(np.array(list(classes)), first + np.arange(len(labels), dtype=np.uint64), labels, outputs)


def tagged(random, count):
    """Labels, and the probabilities of two equally good models."""
    labels = random.random((count, 3)) < (0.5, 0.3, 0.2)
    return labels, *(labels + random.normal(0, 0.8, (2, *labels.shape)))


def test_accuracies_get_the_chance_of_so_uneven_a_split_of_the_disagreements():
    labels = np.zeros(50, int)
    first, second = (np.isin(np.arange(50), wrong).astype(int) for wrong in (range(10), range(8, 11)))
    found = paired_test("single-label", answers(labels, first), answers(labels, second))
    assert (found.pictures, found.baseline_score, found.score) == (50, 0.8, 0.94)
    assert found.p_value == pytest.approx(2 * (math.comb(9, 0) + math.comb(9, 1)) / 2**9)


def test_pictures_and_classes_are_matched_and_a_relabelled_picture_is_left_out():
    labels = np.arange(12) % 3
    reversed_labels = 2 - labels[4:]
    relabelled = np.r_[0, reversed_labels[1:]]
    found = paired_test(
        "single-label", answers(labels, labels), answers(relabelled, reversed_labels, "cba", 4)
    )
    assert (found.pictures, found.baseline_score, found.score, found.p_value) == (7, 1, 1, 1)
    assert paired_test("single-label", answers(labels, labels), answers(labels, labels, first=99)) is None


def test_numbers_are_matched_by_name_and_a_smaller_error_is_found():
    random = np.random.default_rng(0)
    labels = random.normal(size=(80, 3)) * (1, 10, 100)
    rough, close = (labels + random.normal(0, spread, labels.shape) for spread in (2, 1))
    found = paired_test("regression", answers(labels, rough), answers(labels[:, ::-1], close[:, ::-1], "cba"))
    assert found.baseline_score == pytest.approx(mean_absolute_error(labels, rough))
    assert found.score == pytest.approx(mean_absolute_error(labels, close))
    assert found.p_value < 1e-6


@given(st.integers(0, 1000))
def test_a_pseudo_value_is_scikit_learns_score_and_its_slope_in_the_pictures_weight(seed):
    labels, scores, _ = tagged(np.random.default_rng(seed), 40)
    labels[-1], scores = True, scores.round(1)  # with ties
    values = PICTURE_SCORES["multi-label"](labels, scores)
    whole, heavier = (
        average_precision_score(labels, scores, sample_weight=np.r_[weight, np.ones(39)])
        for weight in (1, 1 + 1e-6)
    )
    assert values.mean() == pytest.approx(whole)
    assert values[0] == pytest.approx(whole + 40 * (heavier - whole) / 1e-6, abs=1e-4)


def test_equally_good_taggers_are_called_different_about_one_time_in_twenty():
    random = np.random.default_rng(0)
    draws = (tagged(random, 100) for _ in range(400))
    p_values = [paired_test("multi-label", answers(y, a), answers(y, b)).p_value for y, a, b in draws]
    assert 0.02 < np.mean(np.array(p_values) < 0.05) < 0.08


def test_a_damaged_file_is_named(tmp_path):
    path = tmp_path / "answers.npz"
    answers(np.arange(3), np.arange(3)).write(path)
    assert Answers.read(path).classes.tolist() == ["a", "b", "c"]
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(UserError, match="damaged"):
        Answers.read(path)
