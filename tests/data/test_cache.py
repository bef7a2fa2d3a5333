import os
import shutil

import numpy as np
import pytest

from resnetkit import UserError
from resnetkit.data import Preprocessing, cache, gallery, open_dataset
from tests.data.making import class_folders, encoded, photo, pixels_of, write_photos

SIZE = Preprocessing((48, 64))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "PHOTO_CHUNK", 4)
    return class_folders(tmp_path / "photos", {"a": 20, "b": 20})


@pytest.fixture
def decoded(monkeypatch):
    """The files that have been decoded for a survey."""
    files, decode = [], gallery.decode_with_size
    monkeypatch.setattr(
        gallery, "decode_with_size", lambda file, size: files.append(file) or decode(file, size)
    )
    return files


def assert_right_pictures(folder):
    dataset = open_dataset(folder, SIZE)
    np.testing.assert_array_equal(pixels_of(dataset, "train"), [SIZE.load(n) for n in dataset.train.names])
    return dataset


def test_each_photo_is_decoded_once_and_a_new_one_costs_little(folder, decoded):
    first = assert_right_pictures(folder)
    assert assert_right_pictures(folder).digest == first.digest
    assert sorted(decoded) == sorted(first.train.names)
    decoded.clear()
    write_photos(folder, ["b/new.png"], first_seed=99)
    assert assert_right_pictures(folder).digest != first.digest
    assert 1 <= len(decoded) <= 8


def test_a_change_that_keeps_size_and_date_is_noticed(folder):
    file = folder / "a" / "x.bmp"
    file.write_bytes(encoded(photo(100), "BMP"))
    before, status = assert_right_pictures(folder), file.stat()
    file.write_bytes(encoded(photo(101), "BMP"))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert assert_right_pictures(folder).digest != before.digest


def test_the_cache_keeps_to_its_limit_and_the_rest_streams(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("RESNETKIT_CACHE_GB", "0.0002")
    other = class_folders(tmp_path / "other", {"c": 15, "d": 15})
    for data in (folder, other, folder):
        assert_right_pictures(data)
        assert 100_000 < sum(file.stat().st_size for file in cache.Cache().folder.iterdir()) <= 200_000


def test_a_cache_that_is_cut_off_deleted_or_not_writable_changes_nothing(folder, tmp_path, monkeypatch):
    dataset = assert_right_pictures(folder)
    expected = pixels_of(dataset, "train")
    for file in cache.Cache().folder.iterdir():
        os.truncate(file, file.stat().st_size // 2)
    assert assert_right_pictures(folder).digest == dataset.digest
    shutil.rmtree(cache.Cache().folder)
    np.testing.assert_array_equal(pixels_of(dataset, "train"), expected)
    (tmp_path / "file").touch()
    monkeypatch.setenv("RESNETKIT_CACHE", str(tmp_path / "file"))
    assert assert_right_pictures(folder).digest == dataset.digest


def test_unreadable_files_are_named_again_from_a_warm_cache(folder):
    (folder / "a" / "bad.jpg").touch()
    for _ in range(2):
        assert [problem.cause for problem in assert_right_pictures(folder).unreadable] == [
            "the file is empty"
        ]


def test_a_file_that_vanishes_is_never_replaced_by_another(folder):
    dataset = open_dataset(folder, SIZE)
    (folder / "a" / "3.png").unlink()
    with pytest.raises(UserError, match=r"3\.png"):
        dataset.train.pictures(Preprocessing((20, 20)))


def test_fingerprints_do_not_depend_on_the_model(tmp_path):
    write_photos(tmp_path, ["a/1.jpg", "b/2.jpg"], size=(1400, 1100))
    large = Preprocessing((400, 400))
    dataset = open_dataset(tmp_path, large)
    assert dataset.digest == open_dataset(tmp_path, SIZE).digest
    np.testing.assert_array_equal(pixels_of(dataset, "train")[0], large.load(tmp_path / "a/1.jpg"))
