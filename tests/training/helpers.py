"""Tiny data and networks, and a quick way to run the command in a process that can be killed."""

import json
import multiprocessing
import os
import signal
import socket
import sys
import time
from contextlib import nullcontext
from unittest import mock

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

from resnetkit.data import Batches, Order, Preprocessing
from resnetkit.support.progress import Progress

TINY = {"widths": (4, 8, 8), "epochs": 3, "batch_size": 16}
TINY_OPTIONS = ("--set", "widths=4,8,8", "--batch-size", 16)


def blobs(count, seed=0, side=16, classes=3):
    """Noise in which one colour channel, the class, is brighter."""
    random, labels = np.random.default_rng(seed), np.arange(count) % classes
    images = random.integers(0, 160, (count, side, side, 3), np.uint8)
    images[np.arange(count), :, :, labels] += 60
    return images, labels


def batches_of(count=40, batch_size=8, seed=0, **options):
    images, labels = blobs(count, side=8)
    return Batches(images, Order(labels, batch_size, seed), Preprocessing((8, 8)), **options)


def small_net(seed=0, dropout=0.0, classes=3):
    torch.manual_seed(seed)
    return nn.Sequential(
        *(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU()),
        *(nn.Conv2d(4, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(dropout), nn.Linear(4, classes)),
    )


def same_tensors(ours, theirs):
    return ours.keys() == theirs.keys() and all(torch.equal(ours[key], theirs[key]) for key in ours)


def same_model(run, other):
    return same_tensors(*(load_file(f"{os.fspath(folder)}/model.safetensors") for folder in (run, other)))


def records_of(run):
    with open(f"{os.fspath(run)}/metrics.jsonl") as file:  # noqa: PTH123
        return [json.loads(line) for line in file]


class Listener(Progress):
    """Keeps the notes, and calls `at_step` with the number of each training step that ends."""

    def __init__(self, at_step=lambda step: None):
        self.notes, self.at_step = [], at_step

    def note(self, text):
        self.notes.append(text)

    def task(self, description, total=None, unit=""):
        steps = iter(range(10**9))

        def advance(units, status="", slowdown=1.0):
            if description == "Training":
                self.at_step(next(steps))

        return nullcontext(advance)


def stop_at(last, number=2):
    """A listener that sends this process a signal, Ctrl-C's by default, once step `last` has ended."""
    return Listener(lambda step: step == last and signal.raise_signal(number))


def _command(args, folder, name, environment):
    from resnetkit.api import results
    from resnetkit.cli.app import app

    os.chdir(folder)
    os.environ.update(environment)
    for number, stream in ((1, "out"), (2, "err")):
        os.dup2(os.open(f"{name}.{stream}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644), number)
    torch.set_num_threads(1)
    results.write_run_report = lambda *args, **kwargs: None
    app(args, prog_name="resnet")


def start(folder, *args, name="log", **environment):
    """`resnet ARGS` in a fork of a process that has done the imports. It writes NAME.out and NAME.err."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.training.preloaded"])
    environment = {key: str(value) for key, value in environment.items()}
    process = context.Process(
        target=_command, args=(list(map(str, args)), folder, name, environment), daemon=True
    )
    with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)):  # or the preload fails silently
        process.start()
    return process


def start_two(folder, *args, **environment):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free.getsockname()[1], "WORLD_SIZE": 2}
    return [
        start(folder, *args, name=f"rank{rank}", RANK=rank, **meeting, **environment) for rank in range(2)
    ]


def status_of(process):
    process.join()
    return process.exitcode


def wait_until(condition, process):
    while not condition():
        assert process.is_alive()
        time.sleep(0.002)
