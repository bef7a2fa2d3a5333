from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import confusion_matrix

from resnetkit.inference import Evaluation
from resnetkit.reports.confusion import confusion
from resnetkit.reports.run import Example, RunReport, run_page
from resnetkit.reports.run_charts import accuracy_by_share, training_charts
from resnetkit.tasks.single_label import SingleLabel, SingleLabelMetrics
from tests.reports.reading import AWKWARD, Page

RECORDS = [
    {"epoch": 0.5, "loss": 2.0, "accuracy": 0.3},
    {"epoch": 1.0, "loss": 1.0, "accuracy": 0.6, "validation_accuracy": 0.7},
]


def scored(classes, count, right=0.8, seed=0):
    random = np.random.default_rng(seed)
    labels = random.integers(len(classes), size=count)
    predicted = np.where(random.random(count) < right, labels, random.integers(len(classes), size=count))
    confidence = random.uniform(0.5, 1, count)
    of_label = np.where(predicted == labels, confidence, 1 - confidence)
    rows, no_curves = np.arange(count), ((), np.empty((count, 0)), {})
    metrics = SingleLabelMetrics(tuple(classes), labels, predicted, confidence, of_label, *no_curves)
    return Evaluation("test", SingleLabel(), True, 0, rows, rows, confidence < 0.6, metrics, 1.0)


def report(evaluation, name="a.jpg", records=RECORDS):
    picture = Image.new("RGB", (96, 64), "teal")
    metrics = evaluation.metrics
    mistakes = [
        Example(name, "test", metrics.mistake(row), picture, picture) for row in metrics.mistakes()[:1]
    ]
    return RunReport(
        title=name,
        model="resnet20",
        seconds=65,
        evaluation=evaluation,
        views=2,
        records=records,
        mistakes=mistakes,
        suspects=mistakes,
        searched=["test"],
        notes=[name],
        settings={"data": name, "recipe": {"lr": 0.0125, "drops": [0.5, 0.75]}},
    )


def test_the_page_has_the_scores_and_keeps_every_name_as_text():
    evaluation = scored(AWKWARD, 200)
    html = run_page(report(evaluation, name="<script>caf\udce9</script>"))
    page = Page(html.encode().decode())
    assert page.is_self_contained()
    assert set(AWKWARD) <= set(page.texts)
    assert "<script>caf\\udce9</script>" in page.texts
    assert f"{np.mean(evaluation.metrics.labels == evaluation.metrics.predicted):.1%}" in page.texts
    assert "Accuracy with one view 100.0%" in page.text
    assert "lr 0.0125 drops 0.5, 0.75" in page.text
    assert (len(page.images("svg")), len(page.images("jpeg"))) == (4, 4)


def test_a_model_with_one_view_does_not_give_its_accuracy_twice():
    assert "one view" not in Page(run_page(replace(report(scored("ab", 20), records=[]), views=1))).text


def test_a_thousand_classes_make_a_small_page_that_starts_with_the_weakest():
    evaluation = scored([f"class {number}" for number in range(1000)], 3000)
    html = run_page(report(evaluation))
    page = Page(html)
    assert len(html) < 600_000
    assert set(evaluation.metrics.classes) <= set(page.texts)
    assert page.texts[page.texts.index("Images") + 2] == "0.0%"
    assert "The 16 most confused classes" in page.texts


def test_one_right_answer_and_no_records_still_make_a_page():
    page = Page(run_page(report(scored(["no", "yes"], 1, right=1), records=[])))
    assert "The model made no mistake on the test data." in page.texts
    assert "n/a" in page.texts


@given(st.integers(2, 16), st.integers(1, 200), st.integers(0, 99))
def test_the_confusion_table_is_scikit_learns(classes, count, seed):
    one = scored([str(number) for number in range(classes)], count, 0.5, seed).metrics
    found = confusion(one.classes, one.labels, one.predicted)
    expected = confusion_matrix(one.labels, one.predicted, labels=range(classes))
    assert [[cell.count for cell in row] for row in found.rows] == expected.tolist()
    np.fill_diagonal(expected, 0)
    assert [cell.count for *_, cell in found.commonest] == sorted(expected[expected > 0], reverse=True)[:12]


def test_among_many_classes_the_table_has_the_confused_ones_even_if_their_names_repeat():
    classes = ["crane" if number in (134, 517) else str(number) for number in range(1000)]
    found = confusion(classes, np.array([134, 134, 517, 3]), np.array([517, 517, 517, 3]))
    assert found.names[-2:] == ["crane", "crane"]
    assert [[cell.count for cell in row[-2:]] for row in found.rows[-2:]] == [[0, 2], [0, 1]]


@given(st.integers(1, 700), st.integers(0, 99))
def test_accuracy_by_share_is_that_of_the_surest_answers(count, seed):
    one = scored(["a", "b"], count, seed=seed).metrics
    shares, accuracies = accuracy_by_share(one)
    assert shares[-1] == 1
    for share, accuracy in list(zip(shares, accuracies, strict=True))[::20]:
        bar = np.sort(one.confidence)[-round(share * count)]
        assert accuracy == pytest.approx(one.right[one.confidence >= bar].mean())


def test_curves_skip_records_without_a_score():
    _, accuracy = training_charts(RECORDS, "accuracy")
    assert [(s.label, s.x, s.y) for s in accuracy.series] == [
        ("training", (0.5, 1.0), (0.3, 0.6)),
        ("validation", (1.0,), (0.7,)),
    ]


def test_a_score_that_was_taken_once_gets_no_chart():
    records = [{"epoch": 1, "loss": 2.0}, {"epoch": 2, "loss": 1.0, "validation_accuracy": 0.5}]
    assert [chart.title for chart in training_charts(records, "accuracy")] == ["Loss"]


def test_curves_say_where_another_phase_begins():
    records = [{"phase": phase, "epoch": epoch, "loss": 1.0} for phase, epoch in [(0, 1), (0, 2), (1, 3)]]
    assert "begins after epoch 2." in training_charts(records, "accuracy")[0].caption
    assert not training_charts(records[:2], "accuracy")[0].caption
