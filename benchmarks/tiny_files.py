"""Files a second and peak memory for opening class folders of 32 x 32 pictures, as `train` does.

    python benchmarks/tiny_files.py [--counts 20000 200000] [--format png|jpeg] [--folder KEPT]

Each is a new process with an empty picture cache. The time covers listing, decoding and caching, but
not the imports. The files have just been written, so the system has them in memory.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image


def write(folder: Path, count: int, kind: str) -> None:
    """Smooth colours with grain, which compress about as well as CIFAR-10 does."""
    random = np.random.default_rng(0)
    for label in range(10):
        (folder / str(label)).mkdir(parents=True)
    for number in range(count):
        coarse = Image.fromarray(random.integers(0, 240, (6, 6, 3), np.uint8))
        pixels = np.asarray(coarse.resize((32, 32), Image.Resampling.BILINEAR))
        grain = random.integers(0, 16, (32, 32, 1), np.uint8)
        Image.fromarray(pixels + grain).save(folder / str(number % 10) / f"{number}.{kind}")


def read(folder: Path) -> None:
    import resnetkit.data.sources.paths  # noqa: F401
    from resnetkit.data import open_dataset

    started, processor = time.perf_counter(), time.process_time()
    count = len(open_dataset(folder).train)
    seconds, processor = time.perf_counter() - started, time.process_time() - processor
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    rate, each = count / seconds, processor / count * 1e6
    print(f"{count:,} files: {rate:,.0f} a second, {each:.0f} us of CPU each, {peak:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--counts", type=int, nargs="+", default=[20_000, 200_000])
    parser.add_argument("--format", choices=["png", "jpeg"], default="png")
    parser.add_argument("--folder", type=Path, help="keeps the files for another time")
    parser.add_argument("--read", type=Path, help="time this folder of your own, in this process")
    arguments = parser.parse_args()
    if arguments.read:
        return read(arguments.read)
    for count in arguments.counts:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (arguments.folder or Path(scratch)) / f"{arguments.format}-{count}"
            if not folder.exists():
                write(folder, count, arguments.format)
            environment = os.environ | {"RESNETKIT_CACHE": str(Path(scratch, "cache"))}
            subprocess.run([sys.executable, __file__, "--read", folder], env=environment, check=True)


if __name__ == "__main__":
    main()
