"""Prediction over a folder of photos, against a timm loop and ONNX Runtime.

    python benchmarks/predict.py FOLDER [MODEL] [ROUNDS]

Each side decodes, resizes and classifies the same files with the same weights and threads, in float32, in
alternation in one process. The peers decode in a thread pool too, and share the allocator setting.
"""

import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnxruntime
import timm
import torch
from PIL import Image

import resnetkit as rk
from resnetkit.data import image_files
from resnetkit.inference.pretrained import repository_of

BATCH = 16
PHOTOS = 96


def peers(name):
    model = timm.create_model(f"hf-hub:{repository_of(name)}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        torch.onnx.export(model, (torch.zeros(BATCH, 3, 224, 224),), path, external_data=False, verbose=False)
        session = onnxruntime.InferenceSession(path, options)
    model = model.to(memory_format=torch.channels_last)

    def labels(files, network):
        with ThreadPoolExecutor(torch.get_num_threads()) as pool, torch.inference_mode():
            images = pool.map(lambda file: transform(Image.open(file).convert("RGB")), files)
            batches = (torch.stack(batch) for batch in zip(*[images] * BATCH, strict=True))
            return [label for batch in batches for label in network(batch).argmax(1).tolist()]

    feed = session.get_inputs()[0].name
    return {
        "timm": lambda files: labels(files, lambda x: model(x.contiguous(memory_format=torch.channels_last))),
        "ONNX Runtime": lambda files: labels(files, lambda x: session.run(None, {feed: x.numpy()})[0]),
    }


def main(folder, name="resnet50", rounds=3):
    files = image_files(folder)[:PHOTOS]
    files = files[: len(files) // BATCH * BATCH]
    classifier = rk.load(name, device="cpu")
    sides = {"resnetkit": lambda files: [answer.index for answer in classifier.predict(files)], **peers(name)}
    rates, answers = {side: [] for side in sides}, {}
    for run in sides.values():
        run(files[: 2 * BATCH])
    for _ in range(int(rounds)):
        for side, run in sides.items():
            started = time.perf_counter()
            answers[side] = run(files)
            rates[side].append(len(files) / (time.perf_counter() - started))
    for side, measured in rates.items():
        same = sum(a == b for a, b in zip(answers[side], answers["timm"], strict=True))
        print(f"{name} {side:14} {statistics.median(measured):6.1f} images/s, {same} labels as timm's")


if __name__ == "__main__":
    main(*sys.argv[1:])
