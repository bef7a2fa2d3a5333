"""The peer on a GPU: the 94% Muon recipe of Keller Jordan's cifar10-airbench, written anew in stock PyTorch.

    python benchmarks/airbench_gpu.py CIFAR-10.npz [--compile max-autotune] [--autotune] [--seeds 0 1 2]

Prints a JSON list with each seed's test accuracy and times. As in the original, `training` is the whitening
and the eight epochs, `scoring` is six views of the test images in float16, and one network serves all runs.
The original's scoring after each epoch, which it does not count, is left out.
"""

import argparse
import json
import time

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

BATCH, EPOCHS, BIAS_EPOCHS, SHIFT = 2000, 8, 3, 2
FILTER_RATE, BIAS_RATE, HEAD_RATE, DECAY = 0.24, 0.053, 0.67, 2e-6 * BATCH
MEAN, DEVIATION = (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 24, 2)
        self.stem.weight.requires_grad_(False)
        layers, before = [nn.GELU()], 24
        for width in 64, 256, 256:
            for inputs, pool in (before, [nn.MaxPool2d(2)]), (width, []):
                norm = nn.BatchNorm2d(width, eps=1e-12, momentum=0.4)
                norm.weight.requires_grad_(False)
                layers += [nn.Conv2d(inputs, width, 3, padding=1, bias=False).half(), *pool, norm, nn.GELU()]
            before = width
        self.body = nn.Sequential(*layers, nn.MaxPool2d(3), nn.Flatten())
        self.stem, self.head = self.stem.half(), nn.Linear(before, 10, bias=False).half()
        self.filters = [layer.weight for layer in layers if isinstance(layer, nn.Conv2d)]
        self.biases = [layer.bias for layer in layers if isinstance(layer, nn.BatchNorm2d)]

    def forward(self, images, bias_learns=True):
        bias = self.stem.bias if bias_learns else self.stem.bias.detach()
        return self.head(self.body(F.conv2d(images, self.stem.weight, bias))) / self.head.in_features

    @torch.no_grad()
    def start_again(self):
        self.apply(lambda layer: getattr(layer, "reset_parameters", lambda: None)())
        for weight in self.filters:
            nn.init.dirac_(weight[: weight.shape[1]])
        self.head.weight /= self.head.weight.std()

    @torch.no_grad()
    def whiten(self, images):
        patches = images.unfold(2, 2, 1).unfold(3, 2, 1).permute(0, 2, 3, 1, 4, 5).reshape(-1, 12).float()
        variances, directions = torch.linalg.eigh((patches.T @ patches / len(patches)).cpu())
        filters = (directions / (variances + 5e-4).sqrt()).T
        self.stem.weight.copy_(torch.cat([filters, -filters]).view(24, 3, 2, 2))


def orthogonal(matrix):
    x = matrix.bfloat16()
    x = x / (x.norm() + 1e-7)
    for _ in range(3):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return x


def normalised(pictures):
    mean, deviation = (torch.tensor(values, device=pictures.device).half() for values in (MEAN, DEVIATION))
    return ((pictures.half() / 255 - mean) / deviation).permute(0, 3, 1, 2)


def epoch_of(padded, labels, epoch):
    """Shuffled batches. Each picture is shifted at random, and mirrored in every other epoch."""
    order = torch.randperm(len(padded), device=padded.device)
    down, right = torch.randint(2 * SHIFT + 1, (2, len(padded)), device=padded.device)
    crops = padded.permute(0, 2, 3, 1).unfold(1, 32, 1).unfold(2, 32, 1).permute(0, 1, 2, 4, 5, 3)
    images = crops[order, down, right].contiguous()
    images = (images.flip(2) if epoch % 2 else images).permute(0, 3, 1, 2)
    return list(zip(images.split(BATCH), labels[order].split(BATCH), strict=True))[: len(padded) // BATCH]


def train(net, orthogonal, pictures, labels):
    images, steps = normalised(pictures), EPOCHS * (len(pictures) // BATCH)
    net.train().whiten(images[:5000])
    flipped = torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5
    padded = F.pad(torch.where(flipped, images.flip(3), images), (SHIFT,) * 4, "reflect")
    padded = padded.contiguous(memory_format=torch.channels_last)
    momenta = {weight: torch.zeros_like(weight) for weight in (net.stem.bias, *net.biases, net.head.weight)}
    momenta |= {weight: torch.zeros_like(weight) for weight in net.filters}

    def sgd(weights, rate, left):
        """What `torch.optim.SGD(fused=True)` calls. That class would spend seconds importing the compiler."""
        lists = weights, [weight.grad for weight in weights], [momenta[weight] for weight in weights]
        fixed = {
            "momentum": 0.85,
            "nesterov": True,
            "dampening": 0,
            "maximize": False,
            "is_first_step": False,
        }
        torch._fused_sgd_(*lists, lr=rate * left, weight_decay=DECAY / rate, **fixed)

    batches = (batch for epoch in range(EPOCHS) for batch in epoch_of(padded, labels, epoch))
    for step, (inputs, targets) in enumerate(batches):
        left, bias_left = 1 - step / steps, 1 - step / (steps * BIAS_EPOCHS / EPOCHS)
        F.cross_entropy(net(inputs, bias_left > 0), targets, label_smoothing=0.2, reduction="sum").backward()
        with torch.no_grad():
            if bias_left > 0:
                sgd([net.stem.bias], BIAS_RATE, bias_left)
            sgd(net.biases, BIAS_RATE, left)
            sgd([net.head.weight], HEAD_RATE, left)
            for weight in net.filters:
                ahead = weight.grad.add(momenta[weight].mul_(0.6).add_(weight.grad), alpha=0.6)
                weight *= len(weight) ** 0.5 / weight.norm()
                weight.sub_(orthogonal(ahead.flatten(1)).view(weight.shape), alpha=FILTER_RATE * left)
        net.zero_grad()


@torch.no_grad()
def score(net, pictures, labels):
    right = 0
    for images, targets in zip(normalised(pictures).split(BATCH), labels.split(BATCH), strict=True):
        padded, logits = F.pad(images, (1,) * 4, "reflect"), 0
        for weight, view in (2, images), (1, padded[:, :, :32, :32]), (1, padded[:, :, 2:, 2:]):
            for side in view, view.flip(3):
                logits = logits + weight * net.eval()(side.contiguous(memory_format=torch.channels_last))
        right += (logits.argmax(1) == targets).sum()
    return int(right) / len(labels)


def clock(device):
    torch.get_device_module(device).synchronize()
    return time.perf_counter()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help="x_train, y_train, x_test and y_test")
    parser.add_argument("--compile", metavar="MODE", help="of torch.compile; the original's is max-autotune")
    parser.add_argument("--autotune", action="store_true", help="let cuDNN time its algorithms, as it does")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = args.autotune
    data = {name: torch.from_numpy(values).to(args.device) for name, values in np.load(args.data).items()}
    net, muon, runs = Net().to(args.device, memory_format=torch.channels_last), orthogonal, []
    if args.compile:
        net.compile(mode=args.compile)
        muon = torch.compile(orthogonal, dynamic=False)
    for seed in args.seeds:
        torch.manual_seed(seed)
        net.start_again()
        started = clock(args.device)
        train(net, muon, data["x_train"], data["y_train"].long())
        trained = clock(args.device)
        accuracy = score(net, data["x_test"], data["y_test"])
        runs.append(
            {"accuracy": accuracy, "training": trained - started, "scoring": clock(args.device) - trained}
        )
    print(json.dumps(runs))


if __name__ == "__main__":
    main()
