"""Time the start of a process: the help, the first compilation, and loading the kernels afterwards.

    python benchmarks/startup.py

The package runs from a copy without write permission, with an empty cache. (Permissions do not bind
root, so the copy is also compared afterwards.)
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from timing import heading, row, seconds, timed

USE = """
import json, time, torch, resnetkit as rk
model, times = rk.create("resnet20"), []
for side in 32, 45:
    start = time.perf_counter()
    rk.accelerate(model)(torch.randn(4, 3, side, side)).sum().backward()
    times.append(time.perf_counter() - start)
print(json.dumps(times))
"""


def main():
    heading("Start", "Seconds")
    command = [sys.executable, "-m", "resnetkit", "--help"]
    helps = [seconds(lambda: subprocess.run(command, check=True, capture_output=True)) for _ in range(5)]
    row("`resnet --help`", f"{statistics.median(helps):.2f}")
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(Path(find_spec("resnetkit").origin).parent, Path(folder, "site", "resnetkit"))
        files = sorted(copy.rglob("*"))
        for path in files:
            path.chmod(0o555)

        def use(cache):
            places = {"PYTHONPATH": str(copy.parent), "NUMBA_CACHE_DIR": str(Path(folder, cache))}
            return timed("-B", "-c", USE, environment=places).result

        row("The first `accelerate` and step on a machine", f"{use('one')[0]:.1f}")
        with ThreadPoolExecutor(2) as pool:
            row("The same in two processes at once", f"{max(t[0] for t in pool.map(use, ['two'] * 2)):.1f}")
        loading, resized = use("two")
        row("In a later process, with its imports and the capture", f"{loading:.2f}")
        row("Then at a new image size", f"{resized:.2f}")
        assert sorted(copy.rglob("*")) == files


if __name__ == "__main__":
    main()
