import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from resnetkit.support.plain import to_json
from resnetkit.support.text import duration, printable, some, without_folders


@given(st.text(st.characters(exclude_categories=())))
def test_any_text_can_be_encoded_and_holds_no_command_for_a_terminal(text):
    shown = printable(text)
    assert shown.encode().decode() == shown
    assert not set(shown) & set("\x1b\x9b\r\n\x07\x08\u202e")


@pytest.mark.parametrize("name", ["猫", "café", "<b>", "T - shirt / top", "a\\b", "👩‍🔬"])
def test_ordinary_names_are_untouched(name):
    assert printable(name) == name


def test_durations():
    assert [duration(s) for s in (0.2, 59.6, 185, 4800)] == ["0 s", "1 min 00 s", "3 min 05 s", "1 h 20 min"]


def test_json_is_strict_whatever_the_result_holds():
    @dataclass
    class Result:
        path: Path
        scores: np.ndarray
        count: np.int64

    text = to_json({"one": (Result(Path("a"), np.array([0.5, np.nan, np.inf]), np.int64(3)),)})
    assert json.loads(text) == {"one": [{"path": "a", "scores": [0.5, None, None], "count": 3}]}


@pytest.mark.parametrize(
    ("text", "paths", "expected"),
    [
        ("Left out /home/me/pets/cat/1.jpg.", ["/home/me/pets"], "Left out pets/cat/1.jpg."),
        ("/a/b/run and /a/pets", ["/a/pets", "/a/b/run"], "run and pets"),
        ("/pets/cat/1.jpg, 3 images/s", ["/pets"], "pets/cat/1.jpg, 3 images/s"),
        ("hf:owner/pets, data/pets", ["hf:owner/pets", "data/pets", ""], "hf:owner/pets, data/pets"),
    ],
)
def test_only_the_folders_of_absolute_paths_are_dropped(text, paths, expected):
    def native(text):
        return re.sub(r"(?<!\S)/", "C:/", text).replace("/", "\\") if os.name == "nt" else text

    assert without_folders(native(text), map(native, paths)) == native(expected)


def test_names_with_commas_can_be_told_apart():
    assert some(["sea", "1,200 trees"]) == "sea, 1,200 trees"
    assert some(["Sea, open", "trees", "hill"], 2) == "Sea, open; trees and 1 more"
