import threading
from pathlib import Path

import pytest

from resnetkit.support import files
from resnetkit.support.errors import UserError


def test_a_file_is_replaced_although_a_reader_has_it_open_for_a_moment(tmp_path):
    """Only Windows minds the reader."""
    files.write_text(tmp_path / "checkpoint", "old")
    threading.Timer(0.3, (tmp_path / "checkpoint").open().close).start()
    files.write_text(tmp_path / "checkpoint", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new"]


def test_a_denial_is_waited_out_but_not_for_ever(tmp_path, monkeypatch):
    replace, denials = Path.replace, [3]

    def denying(self, target):
        denials[0] -= 1
        if denials[0] >= 0:
            raise PermissionError(13, "Access is denied")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", denying)
    monkeypatch.setattr(files.time, "sleep", lambda seconds: None)
    files.write_text(tmp_path / "checkpoint", "first")
    denials[0] = 10**6
    with pytest.raises(UserError, match="Access is denied"):
        files.write_text(tmp_path / "checkpoint", "second")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]
