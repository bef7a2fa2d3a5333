"""What the comparisons share: whole processes, taking turns, and Markdown tables."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from typing import Any, NamedTuple

# Tells glibc to keep freed memory, which spares stock PyTorch a page fault for every map.
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**32), "MALLOC_MMAP_MAX_": "0"}


class Finished(NamedTuple):
    result: Any
    seconds: float
    gigabytes: float  # the peak, as Linux reports it


def timed(*arguments, environment=None):
    """Run Python with the arguments, and read its output as JSON."""
    command, start = [sys.executable, *map(str, arguments)], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | (environment or {})) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {arguments}")
    return Finished(json.loads(output), time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9)


def empty_cache(scratch):
    """An environment with no cached pictures or features. Kernels are compiled only once, so they stay."""
    from resnetkit.support.files import cache_folder

    if cache_folder().is_dir():
        shutil.copytree(cache_folder(), scratch / "cache", ignore=shutil.ignore_patterns("pictures"))
    return {"RESNETKIT_CACHE": str(scratch / "cache")}


def compile_kernels():
    timed("-c", "import resnetkit as rk; rk.accelerate(rk.create('resnet20')); print(0)")


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def taking_turns(calls, rounds, warm_up=2):
    """Each call's median seconds."""
    times = [{name: seconds(call) for name, call in calls.items()} for _ in range(warm_up + rounds)]
    return {name: statistics.median(row[name] for row in times[warm_up:]) for name in calls}


def median_seconds(runs):
    return statistics.median(run.seconds for run in runs)


def summary(runs):
    """Cells for the mean accuracy, the median time and the peak memory."""
    scores = [run.result["accuracy"] for run in runs]
    each = ", ".join(f"{100 * score:.2f}" for score in scores)
    accuracy = f"{statistics.mean(scores):.2%}" + f" ({each})" * (len(scores) > 1)
    return accuracy, f"{median_seconds(runs):,.0f}", f"{max(run.gigabytes for run in runs):.1f}"


def heading(*names):
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
