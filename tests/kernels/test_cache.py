"""The kernels' cache is never a reason to fail."""

import errno
import os
from pathlib import Path

import pytest
from numba import types

from resnetkit.kernels.cache import KEPT_VERSIONS, Entry, compiled


def square(x):
    return x * x


def was_cached():
    function = compiled(square, types.intp(types.intp))
    assert function.ctypes(7) == 49
    return bool(function.cache_hits)


@pytest.fixture(autouse=True)
def entry(tmp_path, monkeypatch):
    monkeypatch.setenv("RESNETKIT_CACHE", str(tmp_path))
    return Entry(square).path


DAMAGE = {
    "empty": lambda data: b"",
    "cut off": lambda data: data[: len(data) // 2],
    "partly zero": lambda data: data[:900] + bytes(512) + data[1412:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_made_again(damage, entry, tmp_path):
    assert [was_cached(), was_cached()] == [False, True]
    assert entry.is_relative_to(tmp_path)
    entry.write_bytes(DAMAGE[damage](entry.read_bytes()))
    assert [was_cached(), was_cached()] == [False, True]


def test_a_full_disk(entry, monkeypatch):
    def write_bytes(path, data):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    assert not was_cached()
    assert not list(entry.parent.iterdir())


def test_only_our_old_versions_are_dropped(entry):
    names = ["notes", *(f"{age:016x}" for age in range(KEPT_VERSIONS + 2))]
    for age, name in enumerate(names):
        (folder := entry.parents[1] / name).mkdir(parents=True)
        os.utime(folder, (age, age))
    was_cached()
    kept = {"notes", entry.parent.name, *names[1 - KEPT_VERSIONS :]}
    assert {path.name for path in entry.parents[1].iterdir()} == kept
