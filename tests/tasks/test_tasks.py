"""Losses, and what each task learns from validation pictures."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from resnetkit import UserError
from resnetkit.tasks import MultiLabel, Regression, SingleLabel, class_weights, task_for


@given(st.floats(0.2, 5), st.integers(2, 12))
def test_the_temperature_that_spoiled_honest_logits_is_found(temperature, classes):
    generator = torch.Generator().manual_seed(0)
    honest = 2 * torch.randn(6000, classes, generator=generator)
    one = torch.multinomial(honest.softmax(1), 1, generator=generator)[:, 0]
    several = torch.bernoulli(honest.sigmoid(), generator=generator).bool()
    for task, labels in (SingleLabel(), one), (MultiLabel(), several):
        found = task.calibrated(honest * temperature, labels.numpy())
        assert found.temperature == pytest.approx(temperature, rel=0.07)


def test_a_few_right_answers_do_not_make_a_model_certain():
    logits = torch.tensor([[1.0, 0.0]] * 8)
    task = SingleLabel().calibrated(logits, np.zeros(8, np.int64))
    assert task.read(logits)["probabilities"][0, 0] == pytest.approx(0.9, abs=1e-3)


@given(st.integers(0, 99))
def test_each_label_gets_the_threshold_with_the_best_f1(seed):
    random = np.random.default_rng(seed)
    labels = np.stack([random.permutation(40) < count for count in (20, 6, 2)], 1)
    outputs = torch.tensor(random.normal(2.0 * labels - [1, 3, 1]), dtype=torch.float32)
    task = MultiLabel().calibrated(outputs, labels)
    predicted = task.predicted(task.read(outputs))
    for column in 0, 1:
        precision, recall, _ = metrics.precision_recall_curve(labels[:, column], outputs[:, column])
        best = np.max(2 * precision * recall / (precision + recall).clip(1e-9))
        assert metrics.f1_score(labels[:, column], predicted[:, column]) == pytest.approx(best)
    assert task.thresholds[2] == 0.5


@pytest.mark.parametrize("name", ["single-label", "multi-label"])
@pytest.mark.parametrize(("count", "share"), [(30, 0.95), (200, 0.95), (60, 0.3)])
def test_new_pictures_are_found_as_often_as_asked_three_times_in_four(name, count, share):
    random, recalls = np.random.default_rng(0), []

    def draw(each):
        classes = np.arange(3 * each) % 3
        present = np.eye(3, dtype=bool)[classes]
        return torch.tensor(
            random.normal(1.5 * present)
        ).float(), classes if name == "single-label" else present

    for _ in range(150):
        outputs, labels = draw(count)
        task = task_for(name, labels).with_recall({"b": share}, "abc", outputs, labels)
        assert task.metrics(task.read(outputs), labels, "abc").per_class[1].recall >= share
        outputs, labels = draw(1000)
        recalls.append(task.metrics(task.read(outputs), labels, "abc").per_class[1].recall)
    assert 0.68 < np.mean(np.array(recalls) >= share) < 0.9


def test_the_answer_with_a_threshold_comes_first_and_the_others_keep_their_order():
    task, outputs = (
        SingleLabel(positive=2, threshold=0.15),
        torch.tensor([[0.3, 0.5, 0.2], [0.3, 0.6, 0.1]]).log(),
    )
    answers = task.answers(task.read(outputs), "abc", 3)
    assert [[name for name, _ in answer["top"]] for answer in answers] == [list("cba"), list("bac")]
    assert (answers[0]["label"], answers[0]["probability"]) == ("c", pytest.approx(0.2))


@pytest.mark.parametrize(
    ("task", "recall", "message"),
    [
        (SingleLabel(), {"defekt": 0.9}, "Did you mean defect"),
        (SingleLabel(), {"defect": 95}, "at most 1"),
        (SingleLabel(), {"defect": 0.9, "sound": 0.9}, "only one class"),
        (SingleLabel(), {"defect": 0.9}, "No validation picture is of defect"),
        (Regression(), {"defect": 0.9}, "gives numbers"),
    ],
)
def test_a_recall_that_cannot_be_met_is_refused(task, recall, message):
    with pytest.raises(UserError, match=message):
        task.with_recall(recall, ["sound", "defect"], torch.zeros(3, 2), np.zeros(3, np.int64))


@pytest.mark.parametrize("count", [12, 150])
def test_the_interval_holds_nine_in_ten_new_values(count):
    random, shares = np.random.default_rng(0), []
    task = task_for("regression", random.uniform(0, [1, 5000], (2000, 2)))

    def draw(rows):
        labels = random.uniform(task.low, task.high, (rows, 2))
        return torch.tensor(task.targets(labels) + random.laplace(0, [0.1, 0.4], (rows, 2))), labels

    for _ in range(200):
        calibrated, (outputs, labels) = task.calibrated(*draw(count)), draw(200)
        shares.append(
            [s.coverage for s in calibrated.metrics(calibrated.read(outputs), labels, "ab").per_class]
        )
    assert np.mean(shares, 0) == pytest.approx(0.91, abs=0.025)


def test_too_few_pictures_do_not_make_the_interval_narrow():
    task, labels = task_for("regression", np.array([[0.0], [10]])), np.full((8, 1), 5.0)
    assert task.calibrated(torch.zeros(8, 1), labels).read(torch.zeros(1, 1))["intervals"].tolist() == [
        [[0, 10]]
    ]


def test_a_count_is_never_negative_and_a_constant_is_given_back():
    task = task_for("regression", np.array([[0, 0.1], [3, 0.1], [9, 0.1]]))
    assert task.read(torch.tensor([[-5.0, 2]]))["values"].tolist() == [[0, 0.1]]


@pytest.mark.parametrize(
    ("name", "labels", "read"),
    [
        ("single-label", np.array([0, 0, 0, 1]), lambda outputs: outputs.softmax(0)[1]),
        (
            "multi-label",
            np.array([[0, 0], [0, 0], [1, 0], [1, 1]], bool),
            lambda outputs: outputs.sigmoid()[1],
        ),
    ],
)
@pytest.mark.parametrize(("weights", "best"), [({}, 0.25), ({"b": 3}, 0.5)])
def test_a_class_that_weighs_three_counts_as_three_times_its_pictures(name, labels, read, weights, best):
    task, outputs = task_for(name, labels), torch.zeros(2, requires_grad=True)
    loss, targets = task.loss(weights=class_weights(weights, "ab")), torch.tensor(task.targets(labels))
    for _ in range(100):
        outputs.data -= torch.autograd.grad(loss(outputs.expand(4, 2), targets), outputs)[0]
    assert read(outputs.detach()) == pytest.approx(best, abs=1e-3)
