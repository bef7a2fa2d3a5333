"""Every score against scikit-learn's."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics

from resnetkit.tasks import Metrics, MultiLabel, SingleLabel, task_for
from resnetkit.tasks.curves import Curve

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SEEDS, COUNTS = st.integers(0, 999), st.integers(2, 60)


def with_ties(random, *shape):
    return torch.tensor(random.integers(-8, 9, shape) / 4, dtype=torch.float32)


def single_label(probabilities, labels, classes="abcd"):
    return SingleLabel().metrics({"probabilities": torch.tensor(probabilities)}, np.array(labels), classes)


@given(SEEDS, COUNTS)
def test_single_label(seed, count):
    random = np.random.default_rng(seed)
    labels, probabilities = random.integers(4, size=count), random.dirichlet([1] * 4, count)
    found, predicted = single_label(probabilities, labels), probabilities.argmax(1)
    precision, recall, _, support = metrics.precision_recall_fscore_support(
        labels, predicted, labels=range(4), average=None, zero_division=np.nan
    )
    ours = np.array([(c.precision, c.recall, c.support) for c in found.per_class], float)
    np.testing.assert_allclose(ours, np.stack([precision, recall, support], 1))
    summary = found.summary()
    assert summary["accuracy"] == metrics.accuracy_score(labels, predicted)
    assert summary["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(labels, predicted))
    wilson = binomtest(summary["correct"], count).proportion_ci(method="wilson")
    assert summary["interval"] == pytest.approx(tuple(wilson), abs=1e-6)


def test_calibration_error_by_hand():
    found = single_label([[1, 0], [0.04, 0.96], [0.55, 0.45], [0.55, 0.45]], [0] * 4, "ab")
    assert found.summary()["calibration_error"] == pytest.approx((0.48 + 0.45) / 2)


def test_a_hesitant_mistake_does_not_cast_doubt_on_a_label():
    found = single_label([[0.4, 0.6], [0.05, 0.95], [0.1, 0.9], [0.1, 0.9]], [0, 0, 1, 1], "ab")
    assert (found.mistakes().tolist(), found.suspects().tolist()) == ([1, 0], [1])


@given(SEEDS, COUNTS)
def test_curves_and_their_areas(seed, count):
    random = np.random.default_rng(seed)
    scores, positive = (
        with_ties(random, count).numpy(),
        random.permutation(count) <= random.integers(count - 1),
    )
    curve = Curve.of(scores, positive)
    alarms, recall, _ = metrics.roc_curve(positive, scores, drop_intermediate=False)
    np.testing.assert_allclose([curve.false_alarm_rate, curve.recall], [alarms[1:], recall[1:]])
    np.testing.assert_allclose(curve.precision, metrics.precision_recall_curve(positive, scores)[0][-2::-1])
    assert curve.roc_auc == pytest.approx(metrics.roc_auc_score(positive, scores))
    assert curve.average_precision == pytest.approx(metrics.average_precision_score(positive, scores))


@given(SEEDS, COUNTS)
def test_multi_label(seed, count):
    random = np.random.default_rng(seed)
    outputs, labels = with_ties(random, count, 3), random.random((count, 3)) < 0.3
    labels[0] = True
    task = MultiLabel(thresholds=(0.3, 0.5, 0.8))
    parts = [
        task.metrics(task.read(outputs[rows]), labels[rows], "abc") for rows in (slice(1), slice(1, None))
    ]
    found, predicted = Metrics.joined(parts), outputs.sigmoid().numpy() >= task.thresholds
    expected = {
        "mean_average_precision": metrics.average_precision_score(labels, outputs),
        "mean_f1": metrics.f1_score(labels, predicted, average="macro"),
        "exact_match": metrics.accuracy_score(labels, predicted),
    }
    assert found.summary() == pytest.approx(expected)
    assert task.measure(outputs, torch.tensor(task.targets(labels))) == pytest.approx(expected[task.metric])
    precision, recall, _, _ = metrics.precision_recall_fscore_support(
        labels, predicted, average=None, zero_division=np.nan
    )
    alarms = metrics.multilabel_confusion_matrix(labels, predicted)[:, 0, 1]
    ours = np.array([(c.precision, c.recall, c.false_alarms) for c in found.per_class], float)
    np.testing.assert_allclose(ours, np.stack([precision, recall, alarms], 1))
    assert set(found.mistakes()) == set(np.flatnonzero((labels != predicted).any(1)))


def test_a_label_without_pictures_has_no_say_in_the_mean():
    task, labels = MultiLabel.for_outputs(2), np.array([[True, False], [False, False]])
    found = task.metrics(task.read(torch.tensor([[2.0, 1], [0, 3]])), labels, "ab")
    assert found.summary()["mean_average_precision"] == 1
    assert (found.per_class[1].average_precision, found.per_class[1].roc_auc) == (None, None)


@given(SEEDS, COUNTS)
def test_regression_is_scored_in_the_users_units(seed, count):
    random = np.random.default_rng(seed)
    train, labels = (random.normal([3e5, -2], [1e5, 0.01], (rows, 2)) for rows in (500, count))
    guesses = random.uniform(train.min(0), train.max(0), (count, 2))
    task = task_for("regression", train)
    outputs = torch.tensor(task.targets(guesses))
    summary = task.metrics(task.read(outputs), labels, "ab").summary()
    expected = {
        "mean_absolute_error": metrics.mean_absolute_error(labels, guesses),
        "baseline_error": metrics.mean_absolute_error(labels, np.tile(np.median(train, 0), (count, 1))),
        "r_squared": metrics.r2_score(labels, guesses),
    }
    assert summary.pop("coverage") is None
    assert summary == pytest.approx(expected, rel=1e-4, abs=1e-4)
    targets = torch.tensor(task.targets(labels))
    assert task.measure(outputs, targets) == pytest.approx(expected[task.metric], rel=1e-4)
    assert task.score(targets, targets) > task.score(outputs, targets)
