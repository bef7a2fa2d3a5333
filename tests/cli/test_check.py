import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from resnetkit.cli.app import app
from resnetkit.data import decode
from tests.data.making import class_folders, photo


def check(*arguments):
    return CliRunner().invoke(app, ["check", *map(str, arguments)])


def snapshot(folder):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")
    }


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RESNETKIT_CACHE", str(tmp_path / "cache"))


def test_the_summary_and_the_page(tmp_path):
    folder = class_folders(tmp_path / "photos", {"train/[b]a": 3, "train/&lt;": 2, "test/&lt;": 1})
    (folder / "train/&lt;/empty.jpg").touch()
    photo(0).save(folder / "test/&lt;/leak.png")
    before = snapshot(tmp_path)
    lines = check(folder).stdout.splitlines()
    assert snapshot(tmp_path) == before
    assert lines[0].endswith("7 pictures in 2 classes")
    assert ["[b]a", "3", "0", "3"] in [line.split() for line in lines]
    assert {"Unreadable: 1", "Copies under different labels: 1", "Copies in more than one split: 1"} < set(
        lines
    )
    assert check(folder, "--page", tmp_path / "check.html").exit_code == 0
    page = (tmp_path / "check.html").read_text()
    assert "leak.png" in page and "data:image/" in page and "&amp;lt;" in page


def test_a_page_never_replaces_the_data(tmp_path):
    (tmp_path / "labels.csv").write_text("file,label")
    result = check(tmp_path, "--page", tmp_path / "labels.csv")
    assert result.exit_code == 1 and ".html" in result.stderr
    assert (tmp_path / "labels.csv").read_text() == "file,label"


def test_checking_needs_no_heavy_library(tmp_path):
    code = "import sys, resnetkit; resnetkit.check(sys.argv[1]); print(*sys.modules)"
    folder = class_folders(tmp_path / "photos", {"a": 1, "b": 1})
    loaded = subprocess.run([sys.executable, "-c", code, folder], capture_output=True, text=True, check=True)
    assert not {"torch", "pyarrow", "sklearn", "huggingface_hub"} & set(loaded.stdout.split())


@pytest.mark.skipif(sys.platform == "win32", reason="that folder has names which Windows forbids")
def test_the_messy_folder_gives_its_expected_answers(shared, tmp_path):
    subprocess.run([sys.executable, shared / "tools" / "messy_photos.py", tmp_path], check=True)
    expected = json.loads((tmp_path / "expected.json").read_text("utf-8"))
    found = json.loads(check(tmp_path / "photos", "--json").stdout)
    assert found["classes"] == expected["readable"]
    assert sorted(Path(problem["path"]).name for problem in found["unreadable"]) == expected["unreadable"]
    for key in ("duplicates", "conflicts"):
        assert [sorted(Path(copy["path"]).name for copy in group) for group in found[key]] == expected[key]
    for awkward, clean in expected["same_picture"].items():
        assert np.abs(np.asarray(decode(tmp_path / awkward), int) - decode(tmp_path / clean)).mean() < 3
