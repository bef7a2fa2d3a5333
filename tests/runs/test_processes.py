"""Real processes: killed, signalled, and joined as `torchrun` joins them. See also benchmarks/resuming.py."""

import json
import os
import random
import signal
import sys
import time
import weakref

import numpy as np
import pytest
import torch

from resnetkit.training.distributed import join_group
from tests.training.helpers import (
    TINY_OPTIONS,
    blobs,
    records_of,
    same_model,
    start,
    start_two,
    status_of,
    wait_until,
)

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and POSIX signals")
OPTIONS = (*TINY_OPTIONS, "--epochs", 10, "--device", "cpu", "--set", "checkpoint_seconds=0")


def rows(run):
    return (run / "metrics.jsonl").read_text().count("\n") if (run / "metrics.jsonl").exists() else 0


def test_kills_at_random_moments_end_in_the_unbroken_runs_weights(tmp_path, data):
    assert status_of(start(tmp_path, "train", data, "--out", "whole", *OPTIONS)) == 0
    run, moments = tmp_path / "run", random.Random(0)
    process = start(tmp_path, "train", data, "--out", "run", *OPTIONS)
    wait_until((run / "config.toml").exists, process)  # the first kill comes before any checkpoint
    for reached in (2, 4, 6):
        process.kill()
        assert status_of(process) == -signal.SIGKILL
        process = start(tmp_path, "resume", "run")
        wait_until(lambda reached=reached: rows(run) >= reached, process)
        time.sleep(moments.random() / 100)
    process.terminate()
    assert status_of(process) == 128 + signal.SIGTERM
    assert "and saved.\nTo go on, run: resnet resume run" in (tmp_path / "log.err").read_text()
    assert status_of(start(tmp_path, "resume", "run")) == 0
    assert same_model(run, tmp_path / "whole")
    assert [r["loss"] for r in records_of(run)] == [r["loss"] for r in records_of(tmp_path / "whole")]
    assert not list(run.glob(".*.partial"))


def test_leaving_a_group_ends_it_though_a_wrapped_module_lives_on(monkeypatch):
    """Or Gloo's threads would outlive the run, and now and then hang or abort its process."""
    for name, value in {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "0",
        "WORLD_SIZE": "1",
        "RANK": "0",
    }.items():
        monkeypatch.setenv(name, value)
    with join_group() as processes:
        spread = processes.wrap(torch.nn.Linear(2, 2))
        spread(torch.ones(1, 2)).sum().backward()
        group = weakref.ref(spread.process_group)
        assert processes.gather("a") == ["a"]
    assert group() is None


def test_two_processes_take_the_steps_of_one(tmp_path):
    """Without batch norm, whose statistics are each process's own, only rounding differs."""
    (x, y), (x_val, y_val) = blobs(64), blobs(31, seed=1)
    np.savez(tmp_path / "odd.npz", x_train=x, y_train=y, x_val=x_val, y_val=y_val)
    options = *TINY_OPTIONS, "--epochs", 3, "--set", "batch_norm=false", "--set", "optimiser=sgd", "--json"
    options = "train", "odd.npz", "--device", "cpu", "--lr", 0.01, *options
    assert status_of(start(tmp_path, *options, "--out", "one")) == 0
    assert [status_of(process) for process in start_two(tmp_path, *options, "--out", "two")] == [0, 0]

    one, two = (json.loads((tmp_path / name).read_text()) for name in ("log.out", "rank0.out"))
    assert (two["split"], two["total"], two["correct"]) == ("validation", 31, one["correct"])
    losses = [[record["loss"] for record in records_of(tmp_path / run)] for run in ("one", "two")]
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)
    assert (tmp_path / "rank1.out").read_text() == "" and "Recipe" not in (tmp_path / "rank1.err").read_text()


def test_two_processes_resume_after_one_is_killed_or_interrupted(tmp_path, data):
    options, run = ("train", data, *OPTIONS), tmp_path / "run"
    assert [status_of(process) for process in start_two(tmp_path, *options, "--out", "whole")] == [0, 0]

    leader, other = start_two(tmp_path, *options, "--out", "run")
    wait_until(lambda: rows(run) >= 2, leader)
    other.kill()
    assert status_of(leader) == 1
    assert "resnet resume run" in (tmp_path / "rank0.err").read_text()

    leader, other = start_two(tmp_path, "resume", "run")
    wait_until(lambda: rows(run) >= 5, leader)
    os.kill(other.pid, signal.SIGINT)
    assert [status_of(leader), status_of(other)] == [130, 130]

    assert [status_of(process) for process in start_two(tmp_path, "resume", "run")] == [0, 0]
    assert same_model(run, tmp_path / "whole")
