"""Time CIFAR-10 on a CUDA GPU, beside `airbench_gpu.py` in each of its modes. Without a GPU, say so.

    python benchmarks/gpu.py CIFAR-10.npz [--recipes accurate quick] [--seeds 1 2 3] [--modes eager compiled]

"Cold" is the whole process. "Warm" is a later run in the same process, over the span that the speed records
time: whitening and training, and then scoring the test images. Scoring between epochs and checkpoints, which
the peer does not have, are left out of it. Each side runs once beforehand, to fill its compiler's cache.
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from statistics import mean, median
from unittest import mock

import torch
from timing import heading, median_seconds, row, timed

import resnetkit as rk
from resnetkit.recipes import base
from resnetkit.support.progress import Progress
from resnetkit.training import checkpoints

PEER = Path(__file__).with_name("airbench_gpu.py")
MODES = {"eager": (), "autotuned": ("--autotune",), "compiled": ("--autotune", "--compile", "max-autotune")}


class Stopwatch(Progress):
    def __init__(self):
        self.seconds = Counter()

    @contextmanager
    def task(self, description, total=None, unit=""):
        torch.cuda.synchronize()
        started = time.perf_counter()
        yield lambda *_: None
        torch.cuda.synchronize()
        self.seconds[description] += time.perf_counter() - started

    def on(self, owner, name, description):
        """A block in which calls of that function are timed."""
        return mock.patch.object(owner, name, self.task(description)(getattr(owner, name)))


def warm_run(data, recipe, seed, out):
    watch = Stopwatch()
    with (
        watch.on(base, "fit_whitening", "Training"),
        watch.on(base, "validation_scores", "Aside"),
        watch.on(checkpoints.Checkpoint, "write", "Aside"),
    ):
        run = rk.train(data, recipe=recipe, seed=seed, out=out, progress=watch)
    training = watch.seconds["Training"] - watch.seconds["Aside"]
    return {"accuracy": run.accuracy, "training": training, "scoring": watch.seconds["Scoring"]}


def ours(data, recipe, seeds, cold_runs):
    with tempfile.TemporaryDirectory() as folder:
        warm = [warm_run(data, recipe, seed, Path(folder, f"{n}")) for n, seed in enumerate([0, *seeds])]
        command = "-m", "resnetkit", "train", data, "--recipe", recipe, "--json", "--out"
        return warm[1:], [timed(*command, Path(folder, f"cold{n}")) for n in range(cold_runs)]


def peer(data, mode, seeds, cold_runs):
    warm = timed(PEER, data, *MODES[mode], "--seeds", 0, *seeds).result
    return warm[1:], [timed(PEER, data, *MODES[mode]) for _ in range(cold_runs)]


def report(name, warm, cold):
    accuracy = mean(run["accuracy"] for run in warm)
    training, scoring = (median(run[part] for run in warm) for part in ("training", "scoring"))
    times = f"{training:.2f}", f"{training + scoring:.2f}", f"{median_seconds(cold):.1f}" if cold else ""
    row(name, f"{accuracy:.2%}", *times, json.dumps([round(100 * run["accuracy"], 2) for run in warm]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help="x_train, y_train, x_test and y_test")
    parser.add_argument("--recipes", nargs="*", default=["accurate", "quick"])
    parser.add_argument("--modes", nargs="*", choices=MODES, default=list(MODES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--cold-runs", type=int, default=3)
    args = parser.parse_args()
    if not torch.cuda.is_available():
        print("Skipped: PyTorch finds no CUDA GPU here.")
        return
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}. Times are medians, in seconds.")
    heading("Run", "Mean accuracy", "Warm, training", "Warm, with scoring", "Cold", "Each seed")
    for recipe in args.recipes:
        report(f"`{recipe}`", *ours(args.data, recipe, args.seeds, args.cold_runs))
    for mode in args.modes:
        report(f"airbench, {mode}", *peer(args.data, mode, args.seeds, args.cold_runs))


if __name__ == "__main__":
    main()
