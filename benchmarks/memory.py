"""Measure the peak memory of a float32 training step beside stock PyTorch. Linux only.

    python benchmarks/memory.py [CASE ...]

Each side takes three steps in a process of its own. The figure is how far its resident memory rose above
what it held before the first. The peer is channels-last with in-place ReLUs, and glibc returns its freed
memory at once, which is its leanest mode.
"""

import argparse
import json
import resource

import psutil
import torch
from step import CASES, example, stepper, stock
from timing import compile_kernels, heading, row, timed

import resnetkit as rk

RETURN_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**17)}


def megabytes(case, side):
    model, images, labels = example(case)
    model = rk.accelerate(model) if side == "ours" else stock(model, torch.channels_last)
    step, before = stepper(model, images, labels), psutil.Process().memory_info().rss
    for _ in range(3):
        step()
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before) / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--side", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.side:
        print(json.dumps(megabytes(args.cases[0], args.side)))
        return
    compile_kernels()
    heading("Network", "Ours, MB", "PyTorch, MB", "Share")
    for case in args.cases or CASES:
        ours = timed(__file__, case, "--side", "ours").result
        peer = timed(__file__, case, "--side", "peer", environment=RETURN_MEMORY).result
        row(case, f"{ours:,.0f}", f"{peer:,.0f}", f"{ours / peer:.0%}")


if __name__ == "__main__":
    main()
