"""The task follows from the labels, and every form of the same targets gives the same array."""

import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import MultiLabelBinarizer

import resnetkit as rk
from resnetkit import UserError
from resnetkit.data import Batches, DataOptions, Order, open_dataset, subsample
from resnetkit.data.images.collections import FileImages
from resnetkit.data.sources.listing import Listing
from resnetkit.data.sources.targets import read_targets
from tests.data.making import Notes, encoded, photo, write_photos

NAMES = ("sea", "sun", "tree")
TAGS = [
    ["sea"],
    ["sea", "sun"],
    [],
    ["tree"],
    ["sun", "tree"],
    ["sun"],
    ["sea", "sun", "tree"],
    ["sea", "tree"],
]
MARKS = MultiLabelBinarizer(classes=NAMES).fit_transform(TAGS)
FILES = [f"p{n}.png" for n in range(len(TAGS))]
PIXELS = np.random.default_rng(0).integers(0, 256, (200, 8, 8, 3), np.uint8)


@pytest.fixture
def table(tmp_path):
    write_photos(tmp_path, FILES, (16, 16))

    def write(header, rows, name="all.csv", files=FILES):
        with (tmp_path / name).open("w", newline="") as file:
            lines = [[picture, *row] for picture, row in zip(files, rows, strict=False)]
            csv.writer(file).writerows([["file", *header], *lines])
        return tmp_path / name

    return write


def read(source, **options):
    return open_dataset(source, options=DataOptions(**options))


def assert_has_the_tags(dataset, names=NAMES):
    assert (dataset.task, dataset.classes) == ("multi-label", names)
    np.testing.assert_array_equal(dataset.train.labels, MARKS.astype(bool), strict=True)


@pytest.mark.parametrize(
    "write", [",".join, ", ".join, ";".join, "|".join, " ".join, json.dumps, repr, np.array]
)
def test_a_column_of_tags(table, write):
    assert_has_the_tags(read(table(["what"], [[write(tags)] for tags in TAGS])))


@pytest.mark.parametrize(
    "words", [("0", "1"), ("", "1"), ("False", "True"), ("-1", "1"), ("0.0e+00", "1.0e+00")]
)
def test_columns_of_0_and_1(table, words):
    path = table(NAMES, [[words[mark] for mark in row] for row in MARKS])
    assert_has_the_tags(read(path))
    assert_has_the_tags(read(path, label_column=list(NAMES)))


def test_a_row_for_each_tag_is_a_choice(table):
    pairs = [(file, [tag]) for file, tags in zip(FILES, TAGS, strict=True) for tag in tags or [""]]
    path = table(["label"], [tag for _, tag in pairs], files=[file for file, _ in pairs])
    with pytest.raises(UserError, match=r"(?s)several rows.*--task multi-label"):
        read(path)
    assert_has_the_tags(read(path, task="multi-label"))


def test_a_split_without_any_tags_is_unlabelled(table):
    rows = [[",".join(tags), "train"] for tags in TAGS[:6]] + [["", "test"]] * 2
    dataset = read(table(["tags", "split"], rows))
    assert np.array_equal(dataset.labels, MARKS[:6]) and len(dataset.unlabelled) == 2


def test_tags_in_json(table, tmp_path):
    (tmp_path / "all.json").write_text(json.dumps(dict(zip(FILES, TAGS, strict=True))))
    assert_has_the_tags(read(tmp_path))


def test_two_forms_of_one_table_beside_a_few_predictions(table, tmp_path):
    many = [f"q{n}.png" for n in range(24)]
    write_photos(tmp_path, many, (16, 16))
    table(NAMES, np.tile(MARKS, (3, 1)), "a.csv", many)
    table(["labels"], [[",".join(tags)] for tags in TAGS * 3], "b.csv", many)
    table(NAMES, 1 - MARKS[:2], "guesses.csv", many)
    dataset = read(tmp_path)
    assert (
        np.array_equal(dataset.labels, np.tile(MARKS, (3, 1))) and "guesses.csv gives 2" in dataset.notes[1]
    )
    table(NAMES, np.tile(1 - MARKS, (3, 1)), "guesses.csv", many)
    with pytest.raises(UserError, match="different labels"):
        read(tmp_path)


@pytest.mark.parametrize("form", ["names", "numbers", "marks"])
def test_parquet_lists(tmp_path, form):
    cells = {
        "names": TAGS,
        "numbers": [np.flatnonzero(row).tolist() for row in MARKS],
        "marks": MARKS.tolist(),
    }
    columns = {"image": [encoded(photo(n)) for n in range(9)], "labels": [*cells[form], None]}
    features = {"labels": {"feature": {"names": NAMES, "_type": "ClassLabel"}, "_type": "Sequence"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if form != "names" else None
    pq.write_table(pa.table(columns, metadata=metadata), tmp_path / "a.parquet")
    assert_has_the_tags(dataset := read(tmp_path))
    assert [problem.path for problem in dataset.unlabelled] == ["a.parquet[8]"]


def test_arrays_of_marks_and_lists_of_tags(tmp_path):
    assert_has_the_tags(read((PIXELS[:8], TAGS)))
    assert_has_the_tags(read((PIXELS[:8], MARKS.astype(bool))), ("0", "1", "2"))
    tensors = torch.tensor(PIXELS[:8]), torch.tensor(MARKS).float()
    assert_has_the_tags(read(torch.utils.data.TensorDataset(*tensors)), ("0", "1", "2"))
    np.savez(tmp_path / "a.npz", x=PIXELS[:8], y=MARKS, classes=NAMES)
    assert_has_the_tags(read(tmp_path / "a.npz"))


def task_of(cells, heading="what"):
    return read_targets(Listing("set", FileImages(list(cells)), list(cells), headings=[heading])).task


RANDOM = np.random.default_rng(0)
CARDS = [
    f"{rank} of {suit}"
    for rank in ("ace", "two", "six", "ten", "king")
    for suit in ("hearts", "clubs", "cups")
]


@pytest.mark.parametrize(
    ("cells", "heading", "task"),
    [
        (["tabby, tabby cat", "tiger cat", "lynx, catamount"] * 9, "label", "single-label"),
        (["Pepper, bell: healthy", "Pepper, bell: spots", "Tomato"] * 9, "label", "single-label"),
        ([*CARDS, "joker"] * 3, "label", "single-label"),
        (["dog", "hot dog", "cat"] * 9, "label", "single-label"),
        (RANDOM.integers(0, 9, 100), "count", "single-label"),
        (np.arange(1000) % 100, "label", "single-label"),
        (np.arange(300) % 100 * 977, "class_id", "single-label"),
        (["0", "0.33", "0.67", "1.0"] * 9, "damage", "regression"),
        (["0", "0,33", "0,67", "1"] * 9, "damage", "regression"),
        (["1e-3", "2e-3", "-4e-3"] * 9, "label", "regression"),
        (RANDOM.integers(100, 900, 109) * 1000, "price", "regression"),
        (["16 0", "7 1 0", "1", "0", "7 16", "1 0"] * 3, "Target", "multi-label"),
        (["1,2,3", "2", "1,3", "3", "1"] * 3, "label", "multi-label"),
    ],
)
def test_the_task_follows_from_the_labels(cells, heading, task):
    assert task_of([str(cell) for cell in cells], heading) == task


@pytest.mark.parametrize(
    ("cells", "choice"),
    [
        (RANDOM.normal(40, 12, 500).astype(int), "--task regression.*--task single-label"),
        (
            ["red, shirt", "red, hat", "blue, shirt", "blue, hat"] * 3,
            "--task multi-label.*--task single-label",
        ),
        (np.arange(500.0) % 50, "--task regression.*--task single-label"),
        (["1", "5", "1,5"] * 5, "--task regression.*--task multi-label"),
        ([f"name{n}" for n in range(40)], "class of its own.*--label-column.*--task single-label"),
        ([f"{n},500" for n in range(100, 140)], "thousands or decimals"),
        (["[3, 17]", "[4, 9]"] * 5, "--task multi-label.*--task regression"),
        (["[1, 0]", "[0, 1]", "[0, 0]"] * 5, "5 have none.*--task multi-label"),
    ],
)
def test_labels_that_could_be_either_stop_and_name_the_choice(cells, choice):
    with pytest.raises(UserError, match=f"(?s){choice}"):
        task_of([str(cell) for cell in cells], "label")


def test_the_user_overrides_the_evidence(table, tmp_path):
    path = table(["label"], [[",".join(tags) or "x"] for tags in TAGS])
    assert len(read(path, task="single-label").classes) == 8
    with pytest.raises(UserError, match="needs numbers"):
        read(path, task="regression")
    with pytest.raises(UserError, match="Did you mean multi-label"):
        read(path, task="multilabel")
    ages = write_photos(tmp_path / "ages", ["7/a.png", "30/a.png", "41.5/a.png"])
    assert read(ages).task == "single-label"
    assert sorted(read(ages, task="regression").labels[:, 0]) == [7, 30, 41.5]


def test_missing_and_wordy_numbers_are_left_out_and_named(table):
    cells = ["1.5", "NA", "-1", "", "unknown", "2e3", "0.25", "7"]
    dataset = read(
        table(["mass", "length"], [[cell, n] for n, cell in enumerate(cells)]),
        label_column=["length", "mass"],
    )
    assert (dataset.task, dataset.classes) == ("regression", ("length", "mass"))
    assert dataset.train.labels.tolist() == [[0, 1.5], [2, -1], [5, 2000], [6, 0.25], [7, 7]]
    assert [name[-6:] for name in dataset.train.names] == [FILES[n] for n in (0, 2, 5, 6, 7)]
    assert all(f"p{n}.png (line {n + 2})" in dataset.notes[0] for n in (1, 3, 4))


@pytest.mark.parametrize(
    "cells",
    [
        ["1,234.5", "\N{MINUS SIGN}3.5", "250,000", ".25"],
        ["1.234,5", "3,5-", "250.000", "0,25"],
        ["1\N{NO-BREAK SPACE}234,5 €", "-3,5 €", "250 000 €", "0,25 €"],
        ["$1234.5", "($3.5)", "$2.5e5", "$0.25"],
    ],
)
def test_numbers_as_spreadsheets_show_them(table, cells):
    assert read(table(["price"], [[cell] for cell in cells])).labels[:, 0].tolist() == [
        1234.5,
        -3.5,
        250000,
        0.25,
    ]


def test_a_missing_mark_is_not_taken_for_0(table):
    rows = MARKS.astype(object)
    rows[1, 0], rows[3, 2] = "", "NA"
    assert np.array_equal(read(table(NAMES, rows)).labels, np.delete(MARKS, [1, 3], axis=0))


@given(st.lists(st.floats(-1e12, 1e12) | st.just(np.nan), min_size=8, max_size=8), st.sampled_from([1, 2]))
def test_numbers_in_arrays_arrive_exactly_beside_their_pictures(values, width):
    numbers = np.reshape([0.5, -1, *values], (-1, width))
    dataset, known = (
        read((PIXELS[: len(numbers)], numbers), task="regression"),
        np.isfinite(numbers).all(axis=1),
    )
    np.testing.assert_array_equal(dataset.train.labels, numbers[known], strict=True)
    assert np.array_equal(dataset.train.pictures(dataset.preprocessing)[:], PIXELS[: len(numbers)][known])


def test_minus_one_is_a_class_beside_one_alone_or_other_negative_numbers():
    for labels, classes in (([-1, 1], 2), ([-2, -1, 0], 3), ([-1, 0, 1], 2)):
        assert len(read((PIXELS[:6], np.resize(labels, 6))).classes) == classes


def test_a_model_finds_its_columns_by_name(table):
    path = table(["target", "b", "a"], [[n % 2, n / 4, -n / 4] for n in range(8)])
    dataset = open_dataset(path, options=DataOptions(task="regression"), outputs=("a", "b"))
    assert dataset.with_classes(("b", "a")).labels[1].tolist() == [0.25, -0.25]
    with pytest.raises(UserError, match="The model estimates a, c"):
        dataset.with_classes(("a", "c"))
    tags = read((PIXELS[:8], TAGS)).with_classes(["tree", "snow", "sea"], notes := Notes())
    assert np.array_equal(tags.labels, np.column_stack([MARKS[:, 2], np.zeros(8), MARKS[:, 0]]))
    assert "sun" in notes.lines[0] and "snow" in notes.lines[1]


def test_the_hold_out_covers_a_rare_label_and_the_whole_range():
    marks = np.random.default_rng(0).random((200, 3)) < [0.5, 0.3, 0]
    marks[:3, 2] = True
    assert 1 <= read((PIXELS, marks)).with_validation().splits["validation"].counts()[2] < 3
    held = read((PIXELS, np.arange(200) / 200)).with_validation().splits["validation"]
    assert np.histogram(held.labels, 8, (0, 1))[0].min() > 0 and len(held) < 50


@pytest.mark.parametrize("labels", [np.arange(40) / 8, np.tile(MARKS, (5, 1))], ids=["numbers", "tags"])
def test_copies_conflict_if_their_targets_differ(labels):
    pixels, labels = PIXELS[:40].copy(), labels.copy()
    pixels[1], pixels[11], labels[11] = pixels[0], pixels[10], labels[10]
    found = rk.check((pixels, labels), progress=Notes())
    assert [[copy.index for copy in group] for group in (*found.conflicts, *found.duplicates)] == [
        [0, 1],
        [10, 11],
    ]
    assert read((pixels, labels)).for_training().train.rows.tolist() == list(range(2, 40))
    assert found.pictures == {"train": 40}


def test_a_number_that_never_changes_cannot_be_learned():
    with pytest.raises(UserError, match="the same value 2"):
        read((PIXELS[:9], np.column_stack([np.arange(9) / 4, np.ones(9)]))).for_training()


def test_batches_keep_each_target_with_its_picture():
    train = read((PIXELS, PIXELS[:, 0, 0, :2] / 2)).train
    preprocessing = train.dataset.preprocessing
    images, targets = Batches(
        train.pictures(preprocessing), Order(train.labels, 16, balance=1), preprocessing
    ).batch(0, 0)
    levels = (images[:, :2, 0, 0].numpy() * preprocessing.std[:2] + preprocessing.mean[:2]) * 255
    np.testing.assert_allclose(targets, levels / 2, atol=1e-3)


@given(st.lists(st.integers(0, 4), max_size=40), st.integers(0, 40))
def test_a_sample_is_as_even_as_the_strata_allow(strata, count):
    strata = np.array(strata, int)
    chosen = subsample(strata, count)
    have, took = (np.bincount(some, minlength=5) for some in (strata, strata[chosen]))
    assert len(set(chosen)) == min(count, len(strata)) and ((took == have) | (took >= took.max() - 1)).all()
