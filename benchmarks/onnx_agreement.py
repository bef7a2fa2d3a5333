"""How often an exported file, used as `resnet export` says, gives the label that `resnet predict` gave.

    python benchmarks/onnx_agreement.py copies FOLDER OUT [COUNT]   # rotated and 12-megapixel copies
    resnet predict MODEL FOLDER --json > answers.json
    python benchmarks/onnx_agreement.py compare MODEL.onnx answers.json [BATCH...]

It needs only ONNX Runtime and Pillow, so it can run in an environment without PyTorch.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import ExifTags, Image, ImageOps


def copies(folder, out, count=100):
    files = sorted(path for path in Path(folder).rglob("*") if path.suffix in (".jpg", ".png"))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for kind in ("rotated", "large"):
        Path(out, kind).mkdir(parents=True)
    for number, place in enumerate(np.linspace(0, len(files) - 1, int(count)).astype(int)):
        photo = Image.open(files[place]).convert("RGB")
        turned = photo.transpose(Image.Transpose.ROTATE_90)
        turned.save(Path(out, "rotated", f"{number}.jpg"), quality=95, exif=exif)
        photo.resize((4000, 3000)).save(Path(out, "large", f"{number}.jpg"), quality=90)


def compare(model, answers, *batch_sizes):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))
    session = onnxruntime.InferenceSession(model, options)
    expected = json.loads(Path(answers).read_text())
    for size in map(int, batch_sizes or [1]):
        labels = verdicts = 0
        for start in range(0, len(expected), size):
            rows = expected[start : start + size]
            photos = [ImageOps.exif_transpose(Image.open(row["path"])).convert("RGB") for row in rows]
            probabilities, unsure = session.run(None, {"images": np.stack(photos)})
            labels += (probabilities.argmax(1) == [row["index"] for row in rows]).sum()
            verdicts += (unsure == [row["unsure"] for row in rows]).sum()
        print(
            f"{answers}, batch {size}: of {len(expected):,}, {labels:,} same labels, {verdicts:,} same unsure"
        )


if __name__ == "__main__":
    {"copies": copies, "compare": compare}[sys.argv[1]](*sys.argv[2:])
