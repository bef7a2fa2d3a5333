"""Pictures of one coloured square on grey noise, and a tiny network that has learned the colours."""

from functools import cache

import numpy as np
import torch
from PIL import Image

from resnetkit.data import Preprocessing, open_dataset
from resnetkit.inference import Classifier, Views, calibrate
from resnetkit.models import architecture, build

CLASSES = ("&lt;red", "=1+1", "blue")  # markup and a formula, which can also name folders on Windows
SIDE, SQUARE = 24, 8


def squares(count, seed):
    """Pictures, labels, and the top left corner of each square."""
    random = np.random.default_rng(seed)
    pictures = random.integers(90, 130, (count, SIDE, SIDE, 3), np.uint8)
    labels, corners = np.arange(count) % 3, random.integers(0, SIDE - SQUARE + 1, (count, 2))
    for picture, label, (top, left) in zip(pictures, labels, corners, strict=True):
        picture[top : top + SQUARE, left : left + SQUARE, label] = random.integers(200, 256)
    return pictures, labels, corners


def save_photos(folder, count=6, seed=9):
    pictures, labels, _ = squares(count, seed)
    for number, (picture, label) in enumerate(zip(pictures, labels, strict=True)):
        (folder / CLASSES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).resize((60, 40)).save(folder / CLASSES[label] / f"{number}.png")
    return folder


@cache
def trained():
    torch.manual_seed(0)
    splits = {name: squares(90, seed)[:2] for seed, name in enumerate(("train", "validation", "test"))}
    shape = architecture("resnet8", num_classes=3, widths=(8, 8, 16), stem_width=8, shortcut="B")
    network, preprocessing = build(shape), Preprocessing((SIDE, SIDE))
    optimiser = torch.optim.Adam(network.parameters(), 0.02)
    images, labels = preprocessing.normalise(splits["train"][0]), torch.tensor(splits["train"][1])
    for step in range(60):
        part = slice(step % 3 * 30, step % 3 * 30 + 30)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(images[part]), labels[part], label_smoothing=0.1).backward()
        optimiser.step()
    data = open_dataset(splits).splits
    fingerprints = {name: split.fingerprints for name, split in data.items()}
    raw = Classifier(network.eval(), shape, CLASSES, preprocessing, Views(mirror=True), None, fingerprints)
    return calibrate(raw, data["validation"], data["train"])[0], splits
