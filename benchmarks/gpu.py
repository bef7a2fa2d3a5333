"""Run the GPU tests, and then time whole recipes on the GPU. Without one, say so and succeed.

    python benchmarks/gpu.py [DATA] [--recipes quick accurate] [--seeds 3]

"Cold" is the whole process of `resnet train`. "Warm" is the training loop alone, in a process that has
already trained once, which is how the CIFAR-10 speed records are timed.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import resnetkit as rk
from resnetkit.support.progress import SILENT

TESTS = Path(__file__).resolve().parents[1] / "tests" / "training" / "test_gpu.py"


def cold(data, recipe, seed, device, out):
    options = ["--recipe", recipe, "--seed", str(seed), "--device", device, "--out", out, "--json"]
    started = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-m", "resnetkit", "train", data, *options])
    return time.perf_counter() - started, json.loads(printed)["accuracy"]


def warm(data, recipe, seed, device, out):
    rk.train(data, recipe=recipe, seed=seed, device=device, out=out, progress=SILENT)
    return json.loads((out / "metrics.jsonl").read_text().splitlines()[-1])["seconds"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="?", default="cifar10")
    parser.add_argument("--recipes", nargs="+", default=["quick", "accurate"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--device", default="cuda", help="cuda or mps; cpu checks this script")
    args = parser.parse_args()
    if not torch.get_device_module(args.device).is_available():
        print(f"Skipped: PyTorch finds no {args.device} device here.")
        return
    subprocess.run([sys.executable, "-m", "pytest", "-q", TESTS], check=True)

    print(torch.cuda.get_device_name() if args.device == "cuda" else args.device)
    print("| Recipe | Mean accuracy | Cold, median s | Warm, median s |\n| --- | --- | --- | --- |")
    for recipe in args.recipes:
        with tempfile.TemporaryDirectory() as folder:
            seeds = range(args.seeds + 1)  # the first warms this process up
            colds = [cold(args.data, recipe, s, args.device, Path(folder, f"cold{s}")) for s in seeds[1:]]
            warms = [warm(args.data, recipe, s, args.device, Path(folder, f"warm{s}")) for s in seeds][1:]
        seconds, accuracies = zip(*colds, strict=True)
        times = f"{statistics.median(seconds):.1f} | {statistics.median(warms):.1f}"
        print(f"| {recipe} | {statistics.mean(accuracies):.2%} | {times} |")


if __name__ == "__main__":
    main()
