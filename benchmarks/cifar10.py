"""Time whole CIFAR-10 runs, from process start to exit, beside their peers.

    python benchmarks/cifar10.py CIFAR-10.npz [--recipes quick tutorial accurate] [--seeds 0 1 2]

`quick` and `tutorial` stand beside the tutorial's script, whose time is an estimate unless
--peer-steps is 25000. `accurate` stands beside an estimate for airbench. Kernels are compiled beforehand.
"""

import argparse
import tempfile
from pathlib import Path

from timing import KEEP_MEMORY, compile_kernels, heading, median_seconds, row, summary, timed

HERE = Path(__file__).parent


def ours(data, recipe, seed):
    with tempfile.TemporaryDirectory() as folder:
        options = "--recipe", recipe, "--seed", seed, "--out", Path(folder, "run"), "--json"
        return timed("-m", "resnetkit", "train", data, *options)


def script(data, steps, name, environment=None):
    result, seconds, memory = timed(
        HERE / "tutorial_script.py", data, "--steps", steps, environment=environment
    )
    total, estimated = seconds + result["unmeasured_seconds"], result["unmeasured_seconds"] > 0
    score = "" if estimated else f"{result['accuracy']:.1%}"
    row(name, score, f"{total:,.0f}{' (estimate)' * estimated}", f"{memory:.1f}", "")
    return total


def airbench():
    result, _, memory = timed(HERE / "airbench.py", environment=KEEP_MEMORY)
    row(f"airbench, {result['mode']}", "", f"{result['seconds']:,.0f} (estimate)", f"{memory:.1f}", "")
    return result["seconds"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help="x_train, y_train, x_test and y_test")
    parser.add_argument("--recipes", nargs="*", default=["quick", "tutorial", "accurate"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--peer-steps", type=int, default=1000)
    args = parser.parse_args()
    compile_kernels()
    heading("Run", "Test accuracy", "Seconds", "Peak memory, GB", "Times as fast")
    peers = {}
    if {"quick", "tutorial"} & set(args.recipes):
        written = script(args.data, args.peer_steps, "The tutorial's script, as written")
        kept = script(args.data, args.peer_steps, "The same, with glibc keeping freed memory", KEEP_MEMORY)
        peers = dict.fromkeys(["quick", "tutorial"], (written, kept))
    for recipe in args.recipes:
        against = peers.get(recipe) or (airbench(),)
        runs = [ours(args.data, recipe, seed) for seed in args.seeds]
        ratios = " and ".join(f"{peer / median_seconds(runs):.1f}" for peer in against)
        row(f"`{recipe}`", *summary(runs), ratios)


if __name__ == "__main__":
    main()
