"""The network: a stem, stages of residual blocks, a global pool and a linear head."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from torch import Tensor, nn

from resnetkit.models.blocks import Norm, PreActBlock, conv
from resnetkit.models.network import Network
from resnetkit.models.shortcuts import Shortcut, make_shortcut

Stem = Literal["imagenet", "deep", "small"]


class ResNet(Network):
    """`ResNet(ResidualBlock, [2, 2, 2, 2])` is ResNet-18, with torchvision's state-dict keys.

    `block` is any class that takes `(in_channels, out_channels, stride, downsample)`, and also
    `block_options` if there are any. Stage i has `layers[i]` blocks of `widths[i]` channels, and each
    stage after the first halves the map.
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

        channels, self.stage_channels = stem_width, []
        for stage, (count, width) in enumerate(zip(layers, widths, strict=True), start=1):
            blocks, out_channels = nn.Sequential(), width * getattr(block, "expansion", 1)
            for index in range(count):
                stride = 2 if stage > 1 and index == 0 else 1
                downsample = make_shortcut(shortcut, channels, out_channels, stride, outer_norm)
                blocks.append(block(channels, width, stride, downsample, **block_options))
                channels = out_channels
            self.add_module(f"layer{stage}", blocks)
            self.stage_channels.append(channels)

        self.last = nn.Sequential(norm(channels), nn.ReLU()) if preact else None
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc = self._make_head(channels, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        for stage in self.layers():
            x = stage(x)
        x = self.pool(self.finish(x))
        return self.fc(x)

    def stem(self, x: Tensor) -> Tensor:
        return self.maxpool(self.relu(self.bn1(self.conv1(x))))

    def finish(self, x: Tensor) -> Tensor:
        return x if self.last is None else self.last(x)

    def pool(self, features: Tensor) -> Tensor:
        return self.avgpool(features).flatten(1)

    def _make_head(self, channels: int, num_classes: int) -> nn.Linear:
        return nn.Linear(channels, num_classes)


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
