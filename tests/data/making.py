"""Pictures and folders for the tests to read."""

import io
import json
import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from resnetkit.support.progress import Progress


class Notes(Progress):
    def __init__(self):
        self.lines = []

    def note(self, text):
        self.lines.append(text)


def photo(seed, size=(96, 72)):
    """A smooth picture that is unlike that of any other seed."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def write_photos(root, names, size=(96, 72), first_seed=0):
    for seed, name in enumerate(names, first_seed):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        photo(seed, size).save(root / name)
    return root


def class_folders(root, counts, size=(96, 72)):
    return write_photos(
        root, [f"{name}/{n}.png" for name, count in counts.items() for n in range(count)], size
    )


def by_name(dataset, root):
    """Each readable file's class and split."""
    return {
        Path(name.removeprefix(f"{root}{os.sep}")).as_posix(): (dataset.classes[label], split.name)
        for split in dataset.splits.values()
        for name, label in zip(split.names, split.labels, strict=True)
    }


def arrows(count, side, directions, seed=0):
    """Arrows of any colour, size and place on noise. Class i points along the i-th of `directions`."""
    random, images = np.random.default_rng(seed), []
    outline = np.array([1, 0.1 + 0.7j, 0.1 + 0.2j, -1 + 0.2j, -1 - 0.2j, 0.1 - 0.2j, 0.1 - 0.7j])
    labels = np.arange(count) % len(directions)
    for label in labels:
        dark, light = random.integers(0, 90, 3), random.integers(140, 230, 3)
        ground, ink = (dark, light) if random.random() < 0.5 else (light, dark)
        image = Image.fromarray((ground + random.integers(0, 25, (side, side, 3))).astype(np.uint8))
        centre = complex(*random.uniform(0.35, 0.65, 2))
        points = side * (centre + outline * directions[label] * random.uniform(0.2, 0.33))
        ImageDraw.Draw(image).polygon([(p.real, p.imag) for p in points], fill=tuple(ink))
        images.append(np.asarray(image))
    return np.stack(images), labels


def parquet_bytes(images, labels, names=None, columns=("img", "label"), row_group_size=4, **extra):
    """A file as the Hub keeps them."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    cells = [{"bytes": encoded(Image.fromarray(np.asarray(image))), "path": None} for image in images]
    table = pa.table({columns[0]: cells, **extra, columns[1]: list(labels)})
    if names:
        features = {columns[0]: {"_type": "Image"}, columns[1]: {"names": names, "_type": "ClassLabel"}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    buffer = io.BytesIO()
    pq.write_table(table, buffer, row_group_size=row_group_size)
    return buffer.getvalue()


def pixels_of(dataset, split):
    return dataset.splits[split].pictures(dataset.preprocessing)[:]
