"""Time and peak memory as the number of photos grows tenfold. Whole processes, with an empty cache.

    python benchmarks/many_photos.py [--counts 10000 100000] [--jobs check finetune scratch] [--parquet]

The photos are 80 x 80 and the network is tiny, so that handling the data is what is measured.
"""

import argparse
import io
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from timing import empty_cache, timed

SHARD = 5000
TINY = ["--set", "widths=16,16,16,16", "--set", "layers=1,1,1,1", "--set", "stem_width=16"]


def photo(number: int) -> bytes:
    """Smooth colours, with more red in every second one."""
    coarse = np.random.default_rng(number).integers(0, 200, (5, 5, 3), np.uint8)
    coarse[..., 0] += 50 * (number % 2)
    buffer = io.BytesIO()
    Image.fromarray(coarse).resize((80, 80), Image.Resampling.BICUBIC).save(buffer, "JPEG")
    return buffer.getvalue()


def write_folders(folder: Path, count: int) -> None:
    for label in "01":
        (folder / label).mkdir(parents=True)
    for number in range(count):
        (folder / str(number % 2) / f"{number}.jpg").write_bytes(photo(number))


def write_shards(folder: Path, count: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    folder.mkdir()
    for first in range(0, count, SHARD):
        numbers = range(first, min(first + SHARD, count))
        table = pa.table({"image": [photo(n) for n in numbers], "label": [n % 2 for n in numbers]})
        pq.write_table(table, folder / f"part-{first}.parquet", row_group_size=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--counts", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--jobs", nargs="+", default=["check", "finetune", "scratch"])
    parser.add_argument("--parquet", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as place:
        root, resnet = Path(place), ["-m", "resnetkit"]
        brief = ["--epochs", "1", "--set", "size=64"]
        jobs = {
            "check": ["check"],
            "scratch": ["train", "--recipe", "scratch", *brief, *TINY],
            "finetune": ["train", "--model", root / "start", "--set", "size=64", "--set", "unfreeze=none"],
        }
        write_folders(root / "few", 200)
        timed(*resnet, *jobs["scratch"], root / "few", "--out", root / "start", "--json")
        for count in arguments.counts:
            (write_shards if arguments.parquet else write_folders)(root / str(count), count)
            for job in arguments.jobs:
                with tempfile.TemporaryDirectory() as scratch:
                    out = ["--out", Path(scratch) / "run"] * (job != "check")
                    command = [*resnet, *jobs[job], root / str(count), *out, "--json"]
                    result = timed(*command, environment=empty_cache(Path(scratch)))
                print(
                    f"{job}, {count:,} photos: {result.seconds:.1f} s, {result.gigabytes:.2f} GB",
                    flush=True,
                )


if __name__ == "__main__":
    main()
