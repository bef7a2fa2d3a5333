"""`quick` on data that it was not tuned on, beside stock ResNet-20 given three times as long.

    python benchmarks/fashion.py FOLDER

FOLDER has Fashion-MNIST's IDX files. The peer has one-cycle SGD with Nesterov momentum, batches of 128,
random flips and shifts, channels-last, and a mirrored second view. Its schedule follows the clock, and
only its training counts against its time; ours is the whole process.
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from step import stock
from timing import compile_kernels, heading, row, timed

import resnetkit as rk
from resnetkit.data import Augmentation, Batches, Order, Preprocessing, open_dataset
from resnetkit.support.allocator import keep_freed_memory


def one_cycle_sgd(folder, seconds):
    """The test accuracy, and the epochs that there was time for."""
    keep_freed_memory()
    torch.manual_seed(0)
    dataset = open_dataset(folder)
    train, test = dataset.train, dataset.splits["test"]
    mean, std = train.statistics()
    sizing = Preprocessing(dataset.size, mean=mean, std=std)
    batches = Batches(
        train.pictures(sizing), Order(train.labels, 128), sizing, Augmentation("random", translate=2)
    )
    model = stock(rk.create("resnet20", num_classes=len(dataset.classes)), torch.channels_last)
    optimiser = torch.optim.SGD(model.parameters(), 0.1, 0.9, weight_decay=5e-4, nesterov=True, fused=True)
    start, steps = time.perf_counter(), 0
    for images, labels in itertools.chain.from_iterable(map(batches.epoch, itertools.count())):
        if (done := (time.perf_counter() - start) / seconds) >= 1:
            break
        optimiser.param_groups[0]["lr"] = float(np.interp(done, [0, 0.25, 1], [0.008, 0.2, 0]))
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimiser.step()
        steps += 1
    with torch.no_grad():
        parts = sizing.normalise(test.pictures(sizing)[:]).split(250)
        logits = torch.cat([model.eval()(images) + model(images.flip(3)) for images in parts])
    return (logits.argmax(1).numpy() == test.labels).mean(), steps / len(batches)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder")
    data = parser.parse_args().folder
    compile_kernels()
    heading("Run", "Test accuracy", "Seconds")
    with tempfile.TemporaryDirectory() as folder:
        ours = timed("-m", "resnetkit", "train", data, "--out", Path(folder, "run"), "--json")
    row("`resnet train`, no options", f"{ours.result['accuracy']:.2%}", f"{ours.seconds:,.0f}")
    accuracy, epochs = one_cycle_sgd(data, 3 * ours.seconds)
    row(f"Stock ResNet-20, {epochs:.1f} epochs", f"{accuracy:.2%}", f"{3 * ours.seconds:,.0f}")


if __name__ == "__main__":
    main()
