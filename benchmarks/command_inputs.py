"""The inputs of commands.py. All but Fashion-MNIST are made up, since only their size matters."""

import csv
import gzip
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import resnetkit as rk


def write_photos(folder, count, size):
    """Smooth colours under a sensor's grain, so that a file is as large as a camera's."""
    grain = np.random.default_rng(0).integers(0, 16, (*size[::-1], 3), np.uint8)
    for number in range(count):
        coarse = np.random.default_rng(number).integers(0, 150, (6, 8, 3), np.uint8)
        coarse[..., number % 3] += 90
        smooth = np.asarray(Image.fromarray(coarse).resize(size, Image.Resampling.BILINEAR))
        path = folder / ("red", "green", "blue")[number % 3] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(smooth + grain).save(path, quality=90)


def write_classes(path, classes=1000, each=10):
    random, labels = np.random.default_rng(0), np.arange(classes * each) % classes
    patterns = random.integers(0, 160, (classes, 8, 8, 3), np.uint8).repeat(4, 1).repeat(4, 2)
    np.savez(path, x=patterns[labels] + random.integers(0, 96, (len(labels), 32, 32, 3), np.uint8), y=labels)


def write_table(folder, fashion, rows=100_000):
    """Fashion-MNIST's training pictures as PNG files, and then the same ones transposed."""

    def read(name, header):
        return np.frombuffer(gzip.decompress((fashion / name).read_bytes()), np.uint8, offset=header)

    images = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    labels = read("train-labels-idx1-ubyte.gz", 8)
    (folder / "files").mkdir()
    with (folder / "table.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["file", "label"])
        for row in range(rows):
            again, place = divmod(row, len(images))
            image = images[place].T if again else images[place]
            Image.fromarray(image).save(folder / "files" / f"{row}.png", compress_level=1)
            table.writerow([f"files/{row}.png", labels[place]])


def write_inputs(folder: Path, fashion: Path):
    folder.mkdir(parents=True)
    (folder / "fashion").symlink_to(fashion.resolve())
    write_photos(folder / "few", 12, (32, 32))
    write_photos(folder / "photos", 30, (4000, 3000))
    write_classes(folder / "classes.npz")
    write_table(folder, fashion)
    for name in ("resnet8", "resnet152"):
        torch.save(rk.create(name).state_dict(), folder / f"{name}.pth")
    rk.accelerate(rk.load("resnet50").network)  # downloads the weights and compiles the kernels


if __name__ == "__main__":
    write_inputs(*map(Path, sys.argv[1:]))
