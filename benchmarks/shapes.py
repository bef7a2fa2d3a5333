"""Time `accelerate` beside stock PyTorch on others' networks, at random batch sizes and sides.

    python benchmarks/shapes.py [--count N] [--seed N] [--all]

Batches run from 1 to 512 and sides from 28 to 320; a draw that is too large to time quickly is drawn
again. The peer is the faster of contiguous and channels-last. --all prints every draw.
"""

import argparse
import copy
import random
import statistics

import timm
import torch
import torchvision
from step import stepper, stock
from timing import heading, row, taking_turns

import resnetkit as rk
from resnetkit.support.allocator import keep_freed_memory

# Each with the most pixels in a batch.
NETWORKS = {
    "torchvision resnet18": 600_000,
    "torchvision resnet34": 300_000,
    "torchvision resnet50": 150_000,
    "torchvision resnext50_32x4d": 100_000,
    "torchvision wide_resnet50_2": 60_000,
    "timm resnet10t": 600_000,
    "timm resnet18d": 400_000,
    "timm resnet26d": 200_000,
    "timm seresnet18": 400_000,
    "resnetkit resnet20": 200_000,
    "resnetkit preact110": 30_000,
    "resnetkit wrn16-2": 100_000,
}
MAKERS = {"torchvision": torchvision.models.get_model, "timm": timm.create_model, "resnetkit": rk.create}


def draw(generator):
    network = generator.choice(list(NETWORKS))
    while True:
        batch = round(512 ** generator.random())
        height, width = (round(28 * (320 / 28) ** generator.random()) for _ in range(2))
        if batch * height * width <= NETWORKS[network] and (batch > 1 or max(height, width) > 32):
            return network, (batch, 3, height, width)


def ratios(network, shape):
    """How many times as fast a training step is, and inference."""
    library, name = network.split()
    model, images, labels = (
        MAKERS[library](name, num_classes=10),
        torch.randn(shape),
        torch.randint(10, shape[:1]),
    )
    sides = {
        "ours": (rk.accelerate(copy.deepcopy(model)), images),
        "contiguous": (stock(model, torch.contiguous_format), images),
        "channels-last": (
            stock(model, torch.channels_last),
            images.contiguous(memory_format=torch.channels_last),
        ),
    }
    training = taking_turns({side: stepper(*parts, labels) for side, parts in sides.items()}, 3, warm_up=1)
    with torch.no_grad():
        calls = {side: lambda m=m.eval(), x=x: m(x) for side, (m, x) in sides.items()}  # noqa: B008
        inference = taking_turns(calls, 3, warm_up=1)
    return [
        min(times["contiguous"], times["channels-last"]) / times["ours"] for times in (training, inference)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=22)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--all", action="store_true")
    args = parser.parse_args()
    keep_freed_memory()
    generator, results = random.Random(args.seed), {}
    for network, shape in (draw(generator) for _ in range(args.count)):
        label = f"{network}, {shape[0]} of {shape[2]} x {shape[3]}"
        results[label] = ratios(network, shape)
        if args.all:
            row(label, *(f"{ratio:.2f}x" for ratio in results[label]))
    heading(f"Over {args.count} draws", "Median", "Best", "Worst", "The worst draw")
    for column, work in enumerate(["Training step", "Inference"]):
        found = {label: both[column] for label, both in results.items()}
        figures = (f"{figure(found.values()):.2f}x" for figure in (statistics.median, max, min))
        row(work, *figures, min(found, key=found.get))


if __name__ == "__main__":
    main()
