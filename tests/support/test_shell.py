import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from resnetkit.support.shell import expanded, quoted

WORDS = [
    "runs\\cats",
    "my photos",
    "my photos\\",
    "a&b (1)",
    "Ann's",
    "Ann\u2019s",
    "%PATH%",
    "$HOME;^x",
    "猫,1",
]


@pytest.mark.parametrize("shell", ["cmd", "pwsh"] if sys.platform == "win32" else ["sh", "pwsh"])
def test_the_shell_gives_back_the_words(shell, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    (tmp_path / "show.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    line = " ".join(quoted(word, shell) for word in [sys.executable, "show.py", *WORDS])
    command = ["pwsh", "-Command", f"& {line}"] if shell == "pwsh" else line
    shown = subprocess.check_output(command, shell=shell != "pwsh", cwd=tmp_path)
    assert json.loads(shown) == WORDS


@pytest.mark.parametrize(
    ("word", "in_cmd", "in_powershell"),
    [
        (r"C:\runs\cats-2", r"C:\runs\cats-2", r"C:\runs\cats-2"),
        (r"Ann's $5 photos", '"Ann\'s $5 photos"', "'Ann''s $5 photos'"),
        ("a%b", '"a"%"b"', "'a%b'"),
    ],
)
def test_each_of_windows_shells_gets_its_own_quotes(word, in_cmd, in_powershell):
    assert (quoted(word, "cmd"), quoted(word, "powershell")) == (in_cmd, in_powershell)


def test_wildcards_are_filled_in_and_a_name_never_stands_for_another_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a1.jpg", "a[1].jpg", "b.png"):
        Path(name).touch()
    names = ["a[1].jpg", "$PATH", "%PATH%", "--top", "*.gif", ""]
    assert expanded(["*.jpg", *names]) == ["a1.jpg", "a[1].jpg", *names]
