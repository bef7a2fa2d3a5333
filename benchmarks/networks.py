"""Time a training step of networks that we did not write, beside stock PyTorch in float32.

    python benchmarks/networks.py [NAME ...] [--batch N] [--rounds N]

The peer is the faster of contiguous and channels-last. Both sides have fused SGD, the same threads and
glibc's allocator told to keep freed memory. They take turns, and the table gives medians.
"""

import argparse
import copy
import statistics

import timm
import torch
from step import OURS
from timing import heading, row, taking_turns
from torch import nn
from torchvision import models

import resnetkit as rk
from resnetkit.support.allocator import keep_freed_memory


class UNet(nn.Module):
    def __init__(self, widths=(32, 64, 128, 256)):
        super().__init__()
        pairs = list(zip((3, *widths), widths, strict=False))
        self.down = nn.ModuleList(self.twice(*pair) for pair in pairs)
        self.grow = nn.ModuleList(nn.ConvTranspose2d(wide, narrow, 2, 2) for narrow, wide in pairs[:0:-1])
        self.up = nn.ModuleList(self.twice(2 * narrow, narrow) for narrow, _ in pairs[:0:-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def twice(inputs, width):
        layers = []
        for channels in inputs, width:
            layers += (
                nn.Conv2d(channels, width, 3, padding=1, bias=False),
                nn.BatchNorm2d(width),
                nn.ReLU(True),
            )
        return nn.Sequential(*layers)

    def forward(self, x):
        maps = []
        for stage in self.down:
            x = stage(nn.functional.max_pool2d(x, 2) if maps else x)
            maps.append(x)
        for grow, stage, skipped in zip(self.grow, self.up, maps[-2::-1], strict=True):
            x = stage(torch.cat([skipped, grow(x)], 1))
        return self.head(x)


def detector():
    return models.detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet50", weights=None)


# name: (the network, its pictures' side)
NETWORKS = {
    "ResNeXt-50": (models.resnext50_32x4d, 224),
    "SE-ResNet-50": (lambda: timm.create_model("seresnet50"), 224),
    "ResNet-V2-50": (lambda: timm.create_model("resnetv2_50"), 224),
    "CLIP-ResNet-50": (lambda: timm.create_model("resnet50_clip"), 224),
    "RegNetY-1.6GF": (models.regnet_y_1_6gf, 224),
    "DenseNet-121": (models.densenet121, 224),
    "VGG-11": (models.vgg11_bn, 224),
    "MobileNetV2": (models.mobilenet_v2, 224),
    "ConvNeXt-T": (models.convnext_tiny, 224),
    "U-Net": (UNet, 256),
    "DeepLabV3": (lambda: models.segmentation.deeplabv3_resnet50(weights_backbone=None), 320),
    "ResNet-50-FPN": (detector, 416),
}


def stepper(model, images):
    optimiser = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], 1e-6, 0.9, fused=True)

    def step():
        optimiser.zero_grad()
        result = model(images)
        sum(
            each.tanh().mean() for each in (result.values() if isinstance(result, dict) else [result])
        ).backward()
        optimiser.step()

    return step


def steps_of(name, batch):
    """Larger pictures come in smaller batches, of about as many pixels."""
    make, side = NETWORKS[name]
    torch.manual_seed(0)
    model, images = make(), torch.randn(max(round(batch * (224 / side) ** 2), 2), 3, side, side)
    last = {"memory_format": torch.channels_last}
    return len(images), {
        **{p: stepper(rk.accelerate(copy.deepcopy(model), precision=p), images) for p in OURS},
        "channels-last": stepper(copy.deepcopy(model).to(**last), images.to(**last)),
        "contiguous": stepper(model, images),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NETWORKS))
    parser.add_argument("--batch", type=int, default=8, help="at 224 pixels")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    keep_freed_memory()
    columns = "Ours in float32, images/s", "Ours in int16", "PyTorch's best in float32", "Its mode"
    heading("Network", "Side, batch", *columns, "Ratio, float32", "Ratio, int16")
    ratios = []
    for name in args.names or NETWORKS:
        count, steps = steps_of(name, args.batch)
        seconds = taking_turns(steps, args.rounds, warm_up=1)
        ours, mode = [seconds.pop(precision) for precision in OURS], min(seconds, key=seconds.get)
        ratios.append([seconds[mode] / each for each in ours])
        rates = (f"{count / each:.1f}" for each in (*ours, seconds[mode]))
        row(name, f"{NETWORKS[name][1]}, {count}", *rates, mode, *(f"{each:.2f}x" for each in ratios[-1]))
    row(
        "Geometric mean",
        *[""] * 5,
        *(f"{statistics.geometric_mean(each):.2f}x" for each in zip(*ratios, strict=True)),
    )


if __name__ == "__main__":
    main()
