"""Estimate what cifar10-airbench's 94% run (Keller Jordan's Muon recipe) takes on this machine.

    python benchmarks/airbench.py

Times a few steps of a stock PyTorch network with its shapes, in each mode, and prints one JSON object:
the best mode's time for its 200 steps of 2,000 images. Its start, its compiling, its optimiser and its
scoring are left out, which favours it.
"""

import json

import torch
from step import stepper, stock
from timing import taking_turns
from torch import nn

from resnetkit.training.devices import has_bfloat16

STEPS, BATCH = 200, 2000


def stand_in():
    layers, channels = [nn.Conv2d(3, 24, 2).requires_grad_(False), nn.GELU()], 24
    for width in 64, 256, 256:
        layers += nn.Conv2d(channels, width, 3, padding=1, bias=False), nn.MaxPool2d(2)
        layers += nn.BatchNorm2d(width), nn.GELU()
        layers += nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.GELU()
        channels = width
    return nn.Sequential(*layers, nn.MaxPool2d(3), nn.Flatten(), nn.Linear(channels, 10, bias=False))


def main():
    images, labels = torch.randn(BATCH, 3, 32, 32), torch.randint(10, (BATCH,))
    images, bfloat16 = images.contiguous(memory_format=torch.channels_last), has_bfloat16(images.device)
    model = stock(stand_in(), torch.channels_last)
    models = {"channels-last": model, "compiled": torch.compile(model)}
    steps = {mode: stepper(each, images, labels, bfloat16) for mode, each in models.items()}
    seconds = taking_turns(steps, rounds=2, warm_up=1)
    mode = min(seconds, key=seconds.get)
    print(json.dumps({"mode": mode + ", bfloat16" * bfloat16, "seconds": STEPS * seconds[mode]}))


if __name__ == "__main__":
    main()
