"""The tutorial's run as its readers write it: torchvision's transforms, a DataLoader, stock PyTorch.

    python benchmarks/tutorial_script.py CIFAR-10.npz [--steps N]

Prints one JSON object. With --steps it trains only that many batches, and `unmeasured_seconds` is
what the others would take at their pace. It scores in evaluation mode, which the tutorial forgets.
"""

import argparse
import itertools
import json
import time

import numpy as np
import torch
from PIL import Image
from torchvision import models, transforms


class Pictures(torch.utils.data.Dataset):
    def __init__(self, images, labels):
        self.images, self.labels = images, labels
        self.transform = transforms.Compose(
            [transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.5] * 3)]
        )

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.images[index])), int(self.labels[index])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--steps", type=int)
    args = parser.parse_args()
    data = np.load(args.data)
    train, test = (
        torch.utils.data.DataLoader(Pictures(data[f"x_{s}"], data[f"y_{s}"]), 4, s == "train", num_workers=2)
        for s in ("train", "test")
    )
    model = models.resnet18(num_classes=10)
    for layer in model.modules():  # The tutorial keeps PyTorch's default initialisation.
        if isinstance(layer, torch.nn.Conv2d):
            layer.reset_parameters()
    optimiser = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)

    losses, start = [], time.perf_counter()
    for images, labels in itertools.islice(itertools.chain(train, train), args.steps):
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    unmeasured = (time.perf_counter() - start) * (2 * len(train) / len(losses) - 1)

    model.eval()
    with torch.no_grad():
        right = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in test)
    result = {"accuracy": right / len(test.dataset), "loss": float(np.mean(losses[-2000:]))}
    print(json.dumps(result | {"unmeasured_seconds": unmeasured}))


if __name__ == "__main__":
    main()
