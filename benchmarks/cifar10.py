"""Time whole CIFAR-10 runs, from process start to exit, beside the tutorial's script.

    python benchmarks/cifar10.py CIFAR-10.npz [--recipes quick tutorial] [--seeds 0 1 2] [--peer-steps N]

The script's time is an estimate unless --peer-steps is 25000. Kernels are compiled beforehand.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def timed(*arguments):
    """A Python process's JSON result, its seconds and its peak memory in GB (as Linux reports it)."""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {arguments}")
    return json.loads(output), time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help="x_train, y_train, x_test and y_test")
    parser.add_argument("--recipes", nargs="*", default=["quick", "tutorial"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--peer-steps", type=int, default=1000)
    args = parser.parse_args()
    timed("-c", "import resnetkit as rk; rk.accelerate(rk.create('resnet20')); print(0)")

    print(
        "| Run | Test accuracy | Seconds | Peak memory, GB | Times faster |\n| --- | --- | --- | --- | --- |"
    )
    script = Path(__file__).with_name("tutorial_script.py")
    result, seconds, memory = timed(script, args.data, "--steps", args.peer_steps)
    peer, estimated = seconds + result["unmeasured_seconds"], result["unmeasured_seconds"] > 0
    score = "not trained to the end" if estimated else f"{result['accuracy']:.2%}"
    print(f"| The script | {score} | {peer:,.0f}{' (estimate)' * estimated} | {memory:.2f} | |", flush=True)
    for recipe in args.recipes:
        for seed in args.seeds:
            with tempfile.TemporaryDirectory() as folder:
                options = "--recipe", recipe, "--seed", seed, "--out", Path(folder, "run"), "--json"
                result, seconds, memory = timed("-m", "resnetkit", "train", args.data, *options)
            figures = f"{result['accuracy']:.2%} | {seconds:,.0f} | {memory:.2f} | {peer / seconds:.1f}"
            print(f"| `{recipe}`, seed {seed} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
