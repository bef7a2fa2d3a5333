"""How often a class activation map's peak is on the object.

    python benchmarks/pointing.py BACKGROUNDS OBJECTS OUT

Pastes each photo in OBJECTS, as a class, on a tenth of the area of random crops of the BACKGROUNDS. It then
trains with the default settings and explains pictures that the model has not seen.
"""

import random
import sys
from pathlib import Path

from PIL import Image

import resnetkit as rk
from resnetkit.data import decode, image_files

WIDTH, HEIGHT = 320, 240
SIDE = round((WIDTH * HEIGHT / 10) ** 0.5)


def compose(folder, backgrounds, objects, count):
    """Write `count` pictures, and give the top left corner of the object in each."""
    corners = {}
    for number in range(count):
        name = list(objects)[number % len(objects)]
        background = random.choice(backgrounds)
        left, top = random.randint(0, background.width - WIDTH), random.randint(0, background.height - HEIGHT)
        picture = background.crop((left, top, left + WIDTH, top + HEIGHT))
        path = folder / name / f"{number}.png"
        corners[path] = random.randint(0, WIDTH - SIDE), random.randint(0, HEIGHT - SIDE)
        picture.paste(objects[name].rotate(90 * random.randrange(4)), corners[path])
        path.parent.mkdir(parents=True, exist_ok=True)
        picture.save(path)
    return corners


def main(background_folder, object_folder, out):
    random.seed(0)
    backgrounds = [decode(path, 512).resize((640, 480)) for path in image_files(background_folder)]
    objects = {
        path.stem: Image.open(path).convert("RGB").resize((SIDE, SIDE)) for path in image_files(object_folder)
    }
    compose(Path(out, "seen"), backgrounds, objects, 40 * len(objects))
    corners = compose(Path(out, "new"), backgrounds, objects, 100)
    rk.train(Path(out, "seen"), out=Path(out, "run"))
    maps = rk.explain(Path(out, "run"), list(corners), Path(out, "maps")).pictures
    hits = sum(
        0 <= found.peak[0] * WIDTH - left <= SIDE and 0 <= found.peak[1] * HEIGHT - top <= SIDE
        for found, (left, top) in zip(maps, corners.values(), strict=True)
    )
    print(f"The peak is on the object in {hits} of {len(maps)} pictures.")


if __name__ == "__main__":
    main(*sys.argv[1:])
