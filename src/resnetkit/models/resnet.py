"""The network: a stem, stages of residual blocks, a global pool and a linear head."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from resnetkit.models.blocks import Block, Norm, PreActBlock, conv
from resnetkit.models.covariance import CovariancePool
from resnetkit.models.shortcuts import Shortcut, make_shortcut

Stem = Literal["imagenet", "deep", "small"]


class Network(nn.Module):
    """The parts that all our networks have, each of which can be called without the rest."""

    fc: nn.Linear

    def stem(self, x: Tensor) -> Tensor:
        """From images to the map that the first stage takes."""
        raise NotImplementedError

    def pool(self, features: Tensor) -> Tensor:
        """From the last map (N, C, H, W) to the embedding (N, D)."""
        raise NotImplementedError

    def pool_stages(self, maps: Sequence[Tensor]) -> Tensor:
        """From the maps of `stages` to what `fc` takes. Most networks use only the last."""
        return self.pool(maps[-1])

    def finish(self, x: Tensor) -> Tensor:
        """What follows the last stage, before the pool."""
        return x

    def layers(self) -> list[nn.Module]:
        """The stages: whatever modules are called `layer1`, `layer2` and so on, in that order."""
        numbers = [int(name[5:]) for name in self._modules if name[:5] == "layer" and name[5:].isdigit()]
        stages = [self._modules[f"layer{number}"] for number in sorted(numbers)]
        return [stage for stage in stages if stage is not None]

    def blocks(self) -> list[Block]:
        """Every residual block, from the input to the output."""
        return [module for module in self.modules() if isinstance(module, Block)]

    def stages(self, x: Tensor) -> list[Tensor]:
        """The map that each stage puts out."""
        maps = [self.stem(x)]
        for layer in self.layers():
            maps.append(layer(maps[-1]))
        return [*maps[1:-1], self.finish(maps[-1])]

    def features(self, x: Tensor) -> Tensor:
        """The last map."""
        x = self.stem(x)
        for layer in self.layers():
            x = layer(x)
        return self.finish(x)

    def embed(self, x: Tensor) -> Tensor:
        """One vector for each image."""
        return self.pool(self.features(x))

    def forward(self, x: Tensor) -> Tensor:
        return self.fc(self.embed(x))


class BypassedStage(nn.Sequential):
    """A stage whose input, halved like its map, joins its output as further channels."""

    def forward(self, x: Tensor) -> Tensor:
        halved = F.avg_pool2d(x, 2, ceil_mode=True)
        return torch.cat([super().forward(x), halved], dim=1)


class ResNet(Network):
    """`ResNet(ResidualBlock, [2, 2, 2, 2])` is ResNet-18, with torchvision's state-dict keys.

    `block` is any class that takes `(in_channels, out_channels, stride, downsample)`, and also
    `block_options` if there are any. Stage i has `layers[i]` blocks of `widths[i]` channels, and each
    stage after the first halves the map. `head_width` puts a hidden layer, or several, between the
    pool and `fc`. With `head_bypass` the pool gets the output of the last two stages, and with `concat_pool`
    it gives each channel's maximum and then its mean, as fastai's does. With `head_covariance`, `fc` also
    gets the covariance of the last stage's input, reduced to that many channels.
    """

    def __init__(
        self,
        block: Callable[..., nn.Module],
        layers: Sequence[int],
        num_classes: int = 10,
        *,
        widths: Sequence[int] | None = None,
        in_channels: int = 3,
        stem: Stem = "imagenet",
        stem_width: int = 64,
        shortcut: Shortcut = "B",
        head_width: int | Sequence[int] = 0,
        head_bypass: bool = False,
        concat_pool: bool = False,
        head_covariance: int = 0,
        norm: Norm = nn.BatchNorm2d,
        **block_options: Any,
    ) -> None:
        super().__init__()
        widths = widths or [64 * 2**stage for stage in range(len(layers))]
        if norm is not nn.BatchNorm2d:
            block_options["norm"] = norm
        # Pre-activation blocks normalise their own input. What is left to do is done once, at the end.
        preact = isinstance(block, type) and issubclass(block, PreActBlock)
        outer_norm: Norm = nn.Identity if preact else norm

        self.conv1 = _first_convolution(stem, in_channels, stem_width, norm)
        self.bn1 = outer_norm(stem_width)
        self.relu = nn.Identity() if preact else nn.ReLU()
        self.maxpool = nn.Identity() if stem == "small" else nn.MaxPool2d(3, stride=2, padding=1)

        channels = stem_width
        for stage, (count, width) in enumerate(zip(layers, widths, strict=True), start=1):
            entering = channels
            bypassing = channels if head_bypass and stage == len(layers) else 0
            blocks = BypassedStage() if bypassing else nn.Sequential()
            out_channels = width * getattr(block, "expansion", 1)
            for index in range(count):
                stride = 2 if stage > 1 and index == 0 else 1
                downsample = make_shortcut(shortcut, channels, out_channels, stride, outer_norm)
                blocks.append(block(channels, width, stride, downsample, **block_options))
                channels = out_channels
            self.add_module(f"layer{stage}", blocks)
            channels += bypassing

        self.last = nn.Sequential(norm(channels), nn.ReLU()) if preact else None
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.concat_pool = concat_pool
        self.hidden, channels = _hidden_layers(2 * channels if concat_pool else channels, head_width)
        self.covariance = CovariancePool(entering, head_covariance) if head_covariance else None
        self.fc = nn.Linear(channels + (self.covariance.out_features if self.covariance else 0), num_classes)

    def stem(self, x: Tensor) -> Tensor:
        return self.maxpool(self.relu(self.bn1(self.conv1(x))))

    def finish(self, x: Tensor) -> Tensor:
        return x if self.last is None else self.last(x)

    def pool(self, features: Tensor) -> Tensor:
        x = self.avgpool(features).flatten(1)
        if self.concat_pool:
            x = torch.cat([features.amax((2, 3)), x], dim=1)
        return x if self.hidden is None else self.hidden(x).relu()

    def pool_stages(self, maps: Sequence[Tensor]) -> Tensor:
        x = self.pool(maps[-1])
        return x if self.covariance is None else torch.cat([F.normalize(x), self.covariance(maps[-2])], 1)

    def embed(self, x: Tensor) -> Tensor:
        return super().embed(x) if self.covariance is None else self.pool_stages(self.stages(x))


def _hidden_layers(channels: int, widths: int | Sequence[int]) -> tuple[nn.Module | None, int]:
    """They come without their last ReLU, and with the number of features that they put out."""
    if isinstance(widths, int):
        return nn.Linear(channels, widths) if widths else None, widths or channels
    layers = [layer for pair in pairwise([channels, *widths]) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1]), widths[-1]


def _first_convolution(stem: Stem, in_channels: int, width: int, norm: Norm) -> nn.Module:
    """One 7x7 at stride 2 for photos, three 3x3 in its place for ResNet-D, or one 3x3 for small images."""
    if stem == "imagenet":
        return conv(in_channels, width, 7, stride=2)
    if stem == "small":
        return conv(in_channels, width, 3)
    half = width // 2
    return nn.Sequential(
        *(conv(in_channels, half, 3, stride=2), norm(half), nn.ReLU()),
        *(conv(half, half, 3), norm(half), nn.ReLU()),
        conv(half, width, 3),
    )
