"""Writes small photo sets that each put one difficulty to the default recipes.

    python benchmarks/photo_sets.py OUT [NAME...]

Each becomes OUT/NAME/{train,test}/CLASS/. Some are made from TrashNet (Thung and Yang) in ../shared, and
`greyscale` from Fashion-MNIST (Zalando Research), as Debian's dataset-fashion-mnist installs it.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from resnetkit.data import open_dataset

TRASHNET = Path(__file__).resolve().parents[2] / "shared" / "data" / "trashnet"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
ARROW = np.array([1, 0.1 + 0.7j, 0.1 + 0.2j, -1 + 0.2j, -1 - 0.2j, 0.1 - 0.2j, 0.1 - 0.7j])

Examples = Iterator[tuple[str, Image.Image]]


def noisy_ground(random: np.random.Generator, width: int, height: int) -> tuple[Image.Image, tuple]:
    """A light or dark ground of any colour, and an ink that shows on it."""
    ground, ink = random.permutation([random.integers(0, 90, 3), random.integers(140, 230, 3)])
    return Image.fromarray((ground + random.integers(0, 25, (height, width, 3))).astype(np.uint8)), tuple(ink)


def arrows(side: int, count: int, split: str, random: np.random.Generator) -> Examples:
    for number in range(count if split == "train" else 100):
        image, ink = noisy_ground(random, side, side)
        turn = (-1) ** number * np.exp(1j * random.uniform(-0.3, 0.3))
        points = side * (complex(*random.uniform(0.35, 0.65, 2)) + ARROW * turn * random.uniform(0.15, 0.33))
        ImageDraw.Draw(image).polygon([(point.real, point.imag) for point in points], fill=ink)
        yield ("right", "left")[number % 2], image


def edges(split: str, random: np.random.Generator) -> Examples:
    """A shape at one end of a picture that is eight times as long as it is high."""
    for number in range(120 if split == "train" else 90):
        image, ink = noisy_ground(random, 1200, 150)
        radius = random.uniform(25, 45)
        x = random.uniform(radius, 80)
        circle = (x if random.random() < 0.5 else 1200 - x, random.uniform(radius, 150 - radius), radius)
        name, corners = (("triangle", 3), ("square", 4), ("disc", 40))[number % 3]
        ImageDraw.Draw(image).regular_polygon(circle, corners, random.uniform(0, 360), fill=ink)
        yield name, image


def textures(split: str, random: np.random.Generator) -> Examples:
    """Filtered noise in eight classes of grain and of streakiness, at any angle and contrast."""
    frequencies = np.fft.fftfreq(224)[:, None] + 1j * np.fft.fftfreq(224)
    for number in range(320 if split == "train" else 240):
        grain, streaks = number % 4, number // 4 % 2
        turned = frequencies * np.exp(1j * random.uniform(0, np.pi))
        radius = np.hypot(turned.real * (1, 1.5)[streaks], turned.imag / (1, 1.5)[streaks])
        band = np.exp(-((radius / (0.04 * 1.4**grain * random.uniform(0.9, 1.1)) - 1) ** 2) * 4)
        field = np.fft.ifft2(np.fft.fft2(random.normal(size=band.shape)) * band).real
        grey = random.uniform(90, 160) + field / field.std() * random.uniform(15, 45)
        yield (
            f"grain {grain}, {('even', 'streaky')[streaks]}",
            Image.fromarray(grey.clip(0, 255).astype(np.uint8)),
        )


def trashnet(counts: dict[str, int], change: Callable, split: str, random: np.random.Generator) -> Examples:
    """That many training photos of each class, and all its test photos."""
    for name, count in counts.items():
        files = random.permutation(sorted((TRASHNET / split / name).iterdir()))
        for file in files[: count if split == "train" else None]:
            yield name, change(Image.open(file))


def greyscale(split: str, random: np.random.Generator) -> Examples:
    pictures = open_dataset(FASHION_MNIST).splits[split].sample(600 if split == "train" else 400)
    for index, label in enumerate(pictures.labels):
        yield str(label), pictures.image(index).convert("L").resize((112, 112), Image.Resampling.BICUBIC)


def rare(split: str, random: np.random.Generator) -> Examples:
    """Paper and metal at 50 to 1."""
    return trashnet({"paper": 400, "metal": 8}, Image.Image.copy, split, random)


def each_class(count: int) -> dict[str, int]:
    return dict.fromkeys(("cardboard", "glass", "metal", "paper", "plastic", "trash"), count)


SETS = {
    "arrows-32": partial(arrows, 32, 400),
    "arrows-224": partial(arrows, 224, 100),
    "edges": edges,
    "rare": rare,
    "five": partial(trashnet, each_class(5), Image.Image.copy),
    "blurred": partial(trashnet, each_class(60), lambda image: image.filter(ImageFilter.GaussianBlur(8))),
    "greyscale": greyscale,
    "textures": textures,
}


def write(folder: Path, name: str) -> None:
    for seed, split in enumerate(("train", "test")):
        for number, (label, image) in enumerate(SETS[name](split, np.random.default_rng(seed))):
            (folder / split / label).mkdir(parents=True, exist_ok=True)
            image.save(folder / split / label / f"{number}.jpg", quality=92)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(SETS)}")
    arguments = parser.parse_args()
    for name in arguments.names or SETS:
        write(arguments.out / name, name)
