import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from resnetkit import UserError
from resnetkit.data import Preprocessing, open_dataset
from resnetkit.data.sources.formats import parquet
from tests.data.making import encoded, parquet_bytes, photo, pixels_of

PHOTOS = np.stack([photo(seed) for seed in range(12)])
NATIVE = Preprocessing((72, 96))


@pytest.mark.parametrize("large_group", [0, 2**25])
def test_shards_stream_in_any_order_without_a_cache(tmp_path, monkeypatch, large_group):
    monkeypatch.setenv("RESNETKIT_CACHE_GB", "0")
    monkeypatch.setattr(parquet, "LARGE_GROUP", large_group)
    for shard, part in enumerate(np.split(np.arange(12), [5])):
        (tmp_path / f"train-{shard}.parquet").write_bytes(parquet_bytes(PHOTOS[part], part % 2, ["z", "a"]))
    dataset = open_dataset(tmp_path, NATIVE)
    order = np.random.default_rng(0).permutation(12)
    np.testing.assert_array_equal(dataset.train.pictures(NATIVE)[order], PHOTOS[order])
    assert dataset.classes == ("z", "a") and dataset.train.labels.tolist() == [0, 1] * 6


def test_splits_are_matched_by_name_and_unlabelled_rows_are_left_out(tmp_path):
    (tmp_path / "train.parquet").write_bytes(parquet_bytes(PHOTOS[:2], [0, 1], ["a", "b"]))
    (tmp_path / "test.parquet").write_bytes(parquet_bytes(PHOTOS[2:4], [-1, 0], ["b", "a"]))
    dataset = open_dataset(tmp_path, NATIVE)
    assert [dataset.classes[label] for label in dataset.splits["test"].labels] == ["b"]
    np.testing.assert_array_equal(pixels_of(dataset, "test"), PHOTOS[3:4])
    assert dataset.notes == ("Left out 1 picture without a label: test.parquet[0].",)


def test_minus_one_is_unlabelled_even_beside_only_ones(tmp_path):
    (tmp_path / "a.parquet").write_bytes(parquet_bytes(PHOTOS[:2], [-1, 1], ["a", "b"]))
    assert open_dataset(tmp_path).train.labels.tolist() == [1]


def test_plain_columns_and_bad_rows(tmp_path):
    images = [encoded(photo(0)), b"<html>", None, encoded(photo(1), "JPEG")]
    table = pa.table({"photo": images, "Label": list("abab"), "split": ["train", "train", "train", "val"]})
    pq.write_table(table, tmp_path / "all.parquet")
    dataset = open_dataset(tmp_path / "all.parquet")
    assert {name: split.names for name, split in dataset.splits.items()} == {
        "train": ["all.parquet[0]"],
        "validation": ["all.parquet[3]"],
    }
    assert [problem.path for problem in dataset.unreadable] == ["all.parquet[1]", "all.parquet[2]"]


def test_a_file_without_images_and_a_folder_of_two_sets_are_refused(tmp_path):
    pq.write_table(pa.table({"text": ["x"], "label": [0]}), tmp_path / "words.parquet")
    with pytest.raises(UserError, match=r"No picture .*text,label"):
        open_dataset(tmp_path / "words.parquet")
    for name in ("full", "cropped"):
        (tmp_path / "sets" / name).mkdir(parents=True)
        (tmp_path / "sets" / name / "train.parquet").write_bytes(parquet_bytes(PHOTOS[:2], [0, 1]))
    with pytest.raises(UserError, match=r"several data sets \(cropped, full\)"):
        open_dataset(tmp_path / "sets")
