import os
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from resnetkit import UserError
from resnetkit.data import Preprocessing, open_dataset
from resnetkit.data.loading import cache, decoding_pass
from tests.data.making import class_folders, encoded, photo, pixels_of, write_photos

SIZE = Preprocessing((48, 64))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding_pass, "PHOTO_CHUNK", 4)
    return class_folders(tmp_path / "photos", {"a": 20, "b": 20})


@pytest.fixture
def decoded(monkeypatch):
    """The files that have been decoded for their signatures."""
    files, decode = [], decoding_pass.decode_with_size
    monkeypatch.setattr(
        decoding_pass, "decode_with_size", lambda file, *rest: files.append(file) or decode(file, *rest)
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


def zero_a_part(file, share):
    content = bytearray(file.read_bytes())
    start = int(share * (len(content) - 600))
    content[start : start + 600] = bytes(600)
    file.write_bytes(content)


def contents_of(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("size", [(96, 72), (24, 24)], ids=["read by row", "read whole"])
@pytest.mark.parametrize("share", [0, 0.4, 1])
def test_damaged_entries_are_noticed_and_made_again(tmp_path, size, share):
    folder, store = class_folders(tmp_path, {"a": 6, "b": 6}, size), cache.Cache().folder
    digest, sound = assert_right_pictures(folder).digest, contents_of(store)
    for name in sound:
        zero_a_part(store / name, share)
        assert assert_right_pictures(folder).digest == digest
        assert contents_of(store) == sound


@given(st.data())
def test_a_read_gives_the_rows_that_were_written_or_fails(data):
    store, rows = cache.Cache(), np.random.default_rng(0).random((5, 3), np.float32)
    path = store.path(np.arange(5), "rows")
    store.reserve({path: cache.file_size(5, 12)})
    store.write(path, rows)
    content = bytearray(path.read_bytes())
    place = data.draw(st.integers(0, len(content) - 1))
    content[place] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content)
    for row in range(6):
        into = np.zeros((1, 3), np.float32)
        sound = row not in (5, place // cache.file_size(1, 12))
        assert store.read(path, into, row) == sound and (not sound or (into == rows[row]).all())
    assert not store.read(path, np.empty_like(rows))


def test_entries_in_each_others_place_are_noticed(folder):
    digest = assert_right_pictures(folder).digest
    files = sorted(cache.Cache().folder.iterdir(), key=lambda file: file.stat().st_size)
    for file, content in zip(files, [file.read_bytes() for file in files[1:]], strict=False):
        file.write_bytes(content)
    assert assert_right_pictures(folder).digest == digest


def test_making_room_deletes_no_file_of_the_users(folder, monkeypatch):
    monkeypatch.setenv("RESNETKIT_CACHE_GB", "0")
    store = cache.Cache().folder
    store.mkdir()
    for name in ("holiday.jpg", ".thesis.partial", "0123456789abcdef" * 2):
        (store / name).write_text("mine")
    before = contents_of(store)
    assert_right_pictures(folder)
    assert contents_of(store) == before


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
