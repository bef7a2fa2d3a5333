"""Peak memory and time per image of a whole run, on 10,000 and on 100,000 generated photos.

    python benchmarks/scaling.py folders|parquet [--counts N ...] [--side N] [OPTIONS OF resnet train]

The photos are distinct JPEG files in ten classes, as class folders or in Parquet shards of 5,000. Each run
starts with an empty picture cache. A small network is the harder test, since it hides less of the growth.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

SHARD = 5000
TINTS = np.random.default_rng(0).integers(0, 96, (10, 3), np.uint8)


def photo(number, side):
    """Smooth random colours, tinted by class."""
    coarse = np.random.default_rng(number).integers(0, 160, (6, 6, 3), np.uint8) + TINTS[number % 10]
    file = io.BytesIO()
    Image.fromarray(coarse).resize((side, side), Image.Resampling.BILINEAR).save(file, "JPEG")
    return file.getvalue()


def write_folders(folder, numbers, side):
    for number in numbers:
        (folder / str(number % 10)).mkdir(exist_ok=True)
        (folder / str(number % 10) / f"{number}.jpg").write_bytes(photo(number, side))


def write_parquet(folder, numbers, side):
    images = [{"bytes": photo(number, side), "path": f"{number}.jpg"} for number in numbers]
    table = pa.table({"image": images, "label": [number % 10 for number in numbers]})
    pq.write_table(table, folder / f"train-{numbers[0] // SHARD:05}.parquet", row_group_size=100)


def measure(data, options, scratch):
    """The peak resident megabytes and the processor seconds of `resnet train`."""
    cache = scratch / "cache"
    command = [sys.executable, "-m", "resnetkit", "train", data, "--out", scratch / "run", *options]
    process = subprocess.Popen(command, env=os.environ | {"RESNETKIT_CACHE": str(cache)}, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(1)
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), usage.ru_utime + usage.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("form", choices=["folders", "parquet"])
    parser.add_argument("--counts", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--side", type=int, default=96)
    args, options = parser.parse_known_args()
    write = write_folders if args.form == "folders" else write_parquet
    compile_kernels = "import resnetkit as rk; rk.accelerate(rk.create('resnet20'))"
    subprocess.run([sys.executable, "-c", compile_kernels], check=True)  # so that no run is charged for it
    print("| Photos | Peak memory, MB | Processor time, s | Per photo, ms |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        data, written = Path(scratch, "photos"), 0
        data.mkdir()
        for count in sorted(args.counts):
            for first in range(written, count, SHARD):
                write(data, range(first, min(first + SHARD, count)), args.side)
            written = count
            megabytes, seconds = measure(data, options, Path(scratch, str(count)))
            print(
                f"| {count:,} | {megabytes:,.0f} | {seconds:.0f} | {1000 * seconds / count:.2f} |", flush=True
            )


if __name__ == "__main__":
    main()
