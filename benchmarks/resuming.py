"""Kill runs at random moments, resume them, and compare their weights with an unbroken run's.

    python benchmarks/resuming.py kills DATA [--kills 20] [OPTIONS OF resnet train]
    python benchmarks/resuming.py nodes DATA [OPTIONS OF resnet train]

`kills` sends SIGKILL: first before any checkpoint, then by turns at random and in the middle of a save.
`nodes` trains with one process, with two under one torchrun, and with two torchrun nodes on loopback,
and then kills one node and resumes. Each node has a folder of its own, as it would on its own machine.
"""

import argparse
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch
from safetensors.torch import load_file

from resnetkit.runs.folder import RunFolder
from resnetkit.training.checkpoints import Checkpoint

RESNET = [sys.executable, "-m", "resnetkit"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]


def start(command, folder, **options):
    folder.mkdir(exist_ok=True)
    with (folder / "log").open("a") as log:
        return subprocess.Popen(list(map(str, command)), cwd=folder, stdout=log, stderr=log, **options)


def finish(processes, run):
    if any([process.wait() for process in processes]):  # noqa: C419 (wait for every one)
        sys.exit((run.path.parent / "log").read_text())
    return json.loads(run.result.read_text())


def wait_for(condition, process):
    while process.poll() is None and not condition():
        time.sleep(0.0005)


def position(run):
    """The phase and step that the checkpoint holds."""
    saved = Checkpoint(run.checkpoint).read()
    return (saved.state.phase, saved.state.step) if saved else (0, 0)


def identical(run, other):
    ours, theirs = load_file(run.model), load_file(other.model)
    return ours.keys() == theirs.keys() and all(torch.equal(ours[key], theirs[key]) for key in ours)


def written(path):
    return path.stat().st_mtime_ns if path.exists() else 0


def saving(run):
    return any(run.path.glob(".*.partial"))


def reach(run, records, process):
    """Wait until a resumed run has that many records, and has saved a checkpoint."""
    config, checkpoint = written(run.config), written(run.checkpoint)
    wait_for(lambda: written(run.config) > config, process)
    wait_for(lambda: written(run.checkpoint) > checkpoint, process)
    wait_for(lambda: run.metrics.read_text().count("\n") >= records, process)


def kills(train, count, folder):
    whole, run = RunFolder(folder / "whole"), RunFolder(folder / "killed")
    finish([start([*RESNET, *train, "--out", whole.path], folder)], whole)
    times = [json.loads(line)["seconds"] for line in whole.metrics.read_text().splitlines()]
    share, draw = times[-1] / count, random.Random(0)
    moments = sorted(draw.uniform(0, 0.9 * times[-1]) for _ in range(count))
    last, later, in_saves = (0, 0), 0, 0

    for kill, moment in enumerate(moments):
        command = ["resume", run.path] if kill else [*train, "--out", run.path]
        process = start([*RESNET, *command, "--set", f"checkpoint_seconds={share / 3:.3f}"], folder)
        if kill == 0:
            wait_for(run.config.exists, process)
        elif kill == count // 2:
            time.sleep(draw.uniform(0, 2))  # while it starts up
        else:
            reach(run, sum(seconds <= moment for seconds in times), process)
            time.sleep(draw.uniform(0, share / 3))
            if kill % 2:
                wait_for(lambda: saving(run), process)
        if process.poll() is not None:
            sys.exit(f"The run ended before kill {kill + 1}; make it longer.\n{(folder / 'log').read_text()}")
        process.kill()
        process.wait()
        now, in_save = position(run), kill % 2 and saving(run)
        later, in_saves, last = later + (now > last), in_saves + in_save, now
        print(f"kill {kill + 1}: phase {now[0] + 1}, step {now[1]}{', in a save' * in_save}", flush=True)

    finish([start([*RESNET, "resume", run.path], folder)], run)
    print(
        f"{count} kills, {in_saves} in a save; after {later}, the run went on from a later step than before."
    )
    return identical(run, whole)


def start_nodes(command, folder):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        meeting = "--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", free.getsockname()[1]
    return [
        start([*TORCHRUN, *meeting, "--node-rank", node, "-m", "resnetkit", *command], folder / f"node{node}")
        for node in range(2)
    ]


def nodes(train, folder):
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    leader = folder / "node0"
    one, two, apart, run = (RunFolder(leader / name) for name in ("one", "two", "apart", "killed"))
    here = [*TORCHRUN, "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2, "-m", "resnetkit"]
    for name, begin, where in (
        ("one process", lambda: [start([*RESNET, *train, "--out", "one"], leader)], one),
        ("two processes", lambda: [start([*here, *train, "--out", "two"], leader)], two),
        ("two nodes", lambda: start_nodes([*train, "--out", "apart"], folder), apart),
    ):
        result = finish(begin(), where)
        print(f"{name}: {result['correct']} of {result['total']} right on {result['split']}", flush=True)

    first, second = start_nodes([*train, "--out", "killed", "--set", "checkpoint_seconds=0.5"], folder)
    wait_for(lambda: time.sleep(0.2) or position(run) > (0, 0), first)
    for process in (*psutil.Process(second.pid).children(), second):
        process.kill()
    print(f"node 1 killed; node 0 exits with status {first.wait()} and keeps step {position(run)[1]}")
    second.wait()
    finish(start_nodes(["resume", "killed"], folder), run)
    print("node 1 wrote:", [path.name for path in (folder / "node1").iterdir() if path.name != "log"])
    return identical(run, apart)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("check", choices=["kills", "nodes"])
    parser.add_argument("data")
    parser.add_argument("--kills", type=int, default=20)
    args, options = parser.parse_known_args()
    train = ["train", Path(args.data).resolve() if Path(args.data).exists() else args.data, *options]
    with tempfile.TemporaryDirectory() as folder:
        same = kills(train, args.kills, Path(folder)) if args.check == "kills" else nodes(train, Path(folder))
    print("The weights are those of the unbroken run, bit for bit." if same else "The weights DIFFER.")
    sys.exit(not same)


if __name__ == "__main__":
    main()
