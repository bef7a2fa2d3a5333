"""`finetune` in two processes, joined as `torchrun` joins them."""

import json
import sys

import pytest

from tests.training.helpers import records_of, start, start_two, status_of

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork")


def test_two_processes_fit_the_head_and_the_layers_as_one_does(photos, earlier, tmp_path):
    options = "train", photos, "--model", earlier(), "--device", "cpu", "--no-accelerate", "--json"
    options += "--epochs", 1, "--set", "unfreeze=last"
    cache = {"RESNETKIT_CACHE": tmp_path / "cache"}
    assert [status_of(process) for process in start_two(tmp_path, *options, "--out", "two", **cache)] == [
        0,
        0,
    ]
    assert status_of(start(tmp_path, *options, "--out", "one", **cache)) == 0

    one, two = (json.loads((tmp_path / name).read_text()) for name in ("log.out", "rank0.out"))
    assert (two["total"], two["correct"]) == (15, one["correct"])
    alone, together = (
        [(r["phase"], r["loss"]) for r in records_of(tmp_path / run)] for run in ("one", "two")
    )
    assert together[-1][0] == 0
    # Batch norm sees only its own process's half of a batch.
    assert [loss for _, loss in together] == pytest.approx([loss for _, loss in alone], rel=0.15)
