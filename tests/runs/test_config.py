import pytest
from hypothesis import given
from hypothesis import strategies as st

from resnetkit import UserError
from resnetkit.runs.config_file import read_config, write_config
from resnetkit.runs.overrides import Overrides, flatten, parse_assignments
from tests.training.helpers import Listener

CLEAN = '[recipe]\nname = "paper"\nlr = 0.5\n\n[model]\nname = "resnet20"\nwidths = [4, 8, 8]\n'


def over_config(given, *where):
    return Overrides.of(given).over_file(*where).values


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("lr=1e-3", {"lr": 0.001}),
        ("recipe.batch-size = 8", {"batch_size": 8}),
        ("model.widths=4,8,8", {"widths": [4, 8, 8]}),
        ("widths=[4, 8]", {"widths": [4, 8]}),
        ("model.name=wrn28-10", {"model": "wrn28-10"}),
        ("schedule=cosine", {"schedule": "cosine"}),
        ("flip=false", {"flip": False}),
        ("flip=False", {"flip": False}),
    ],
)
def test_assignments(text, expected):
    assert flatten(parse_assignments([text])) == expected


@pytest.mark.parametrize("saved", [CLEAN, "\ufeff" + CLEAN, CLEAN.replace("\n", "\r\n")])
def test_typed_settings_go_over_a_file_however_it_was_saved(saved, tmp_path):
    (tmp_path / "c.toml").write_bytes(saved.encode())
    expected = {"recipe": "paper", "lr": 0.1, "model": "resnet20", "widths": [4, 8, 8]}
    assert over_config({"lr": 0.1}, tmp_path / "c.toml") == expected


def test_an_empty_file_is_not_passed_over_in_silence(tmp_path):
    (tmp_path / "c.toml").touch()
    heard = Listener()
    assert over_config({}, tmp_path / "c.toml", heard) == {} and "no settings" in heard.notes[0]


def test_another_model_does_not_inherit_the_files(tmp_path):
    (tmp_path / "c.toml").write_text(CLEAN)
    heard = Listener()
    assert over_config({"model": "resnet56"}, tmp_path / "c.toml", heard) == {
        "recipe": "paper",
        "lr": 0.5,
        "model": "resnet56",
    }
    assert "resnet20" in heard.notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"lr = 0,1", "not valid TOML.*line 1"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("lr = 1\nseed =\xa01".encode(), r"That line is: 'seed =\\xa01'"),
        ("model = \u201cresnet20\u201d".encode(), r"\\u201cresnet20"),
        (b"format = 3", "format = 3"),
        (b"[recipie]\nlr = 1", "Did you mean recipe"),
        (b"lr = 1\n[recipe]\nlr = 2", "lr is given twice"),
        (b"#" * 1_000_001, "too large"),
    ],
    ids=range(8),
)
def test_bad_files_are_named_with_the_cause(content, message, tmp_path):
    (tmp_path / "c.toml").write_bytes(content)
    with pytest.raises(UserError, match=message):
        over_config({}, tmp_path / "c.toml")


@given(st.text(), st.floats(allow_nan=False, allow_infinity=False))
def test_values_come_back_exactly(tmp_path, text, number):
    write_config(tmp_path / "c.toml", {"data": text, "recipe": {"lr": number}})
    assert read_config(tmp_path / "c.toml") == {"data": text, "recipe": {"lr": number}}
