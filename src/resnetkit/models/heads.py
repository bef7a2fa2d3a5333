"""The larger heads of fine-tuned and imported models. An ordinary ResNet uses none of this."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from resnetkit.models.resnet import ResNet

HEAD_OPTIONS = ("head_width", "head_bypass", "concat_pool", "head_covariance")
ITERATIONS = 5  # of Newton and Schulz; more would only lift eigenvalues that are noise


class ExtendedResNet(ResNet):
    """A `ResNet` with more than an average between its last stage and `fc`.

    `head_width` adds a hidden layer, or several. With `head_bypass` the pool gets the output of the last two
    stages. With `concat_pool` it gives each channel's maximum and then its mean, as fastai's does. With
    `head_covariance`, `fc` also gets the covariance of the last stage's input, reduced to that many channels.
    """

    def __init__(
        self,
        *arguments: Any,
        head_width: int | Sequence[int] = 0,
        head_bypass: bool = False,
        concat_pool: bool = False,
        head_covariance: int = 0,
        **options: Any,
    ) -> None:
        self.concat_pool = concat_pool
        self._width, self._bypass, self._covariance = head_width, head_bypass, head_covariance
        super().__init__(*arguments, **options)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc(self.embed(x))

    def pool(self, features: Tensor) -> Tensor:
        x = super().pool(features)
        if self.concat_pool:
            x = torch.cat([features.amax((2, 3)), x], dim=1)
        return x if self.hidden is None else self.hidden(x).relu()

    def pool_stages(self, maps: Sequence[Tensor]) -> Tensor:
        x = self.pool(maps[-1])
        return x if self.covariance is None else torch.cat([F.normalize(x), self.covariance(maps[-2])], 1)

    def _make_head(self, channels: int, num_classes: int) -> nn.Linear:
        if self._bypass:
            channels += self.stage_channels[-2]
            self.add_module(f"layer{len(self.layers())}", BypassedStage(*self.layers()[-1].children()))
            if self.last is not None:
                self.last[0] = type(self.last[0])(channels)
        self.hidden, channels = _hidden_layers(2 * channels if self.concat_pool else channels, self._width)
        self.covariance = None
        if self._covariance:
            self.covariance = CovariancePool(self.stage_channels[-2], self._covariance)
            channels += self.covariance.out_features
        return nn.Linear(channels, num_classes)


class BypassedStage(nn.Sequential):
    """A stage whose input, halved like its map, joins its output as further channels."""

    def forward(self, x: Tensor) -> Tensor:
        halved = F.avg_pool2d(x, 2, ceil_mode=True)
        return torch.cat([super().forward(x), halved], dim=1)


def _hidden_layers(channels: int, widths: int | Sequence[int]) -> tuple[nn.Module | None, int]:
    """They come without their last ReLU, and with the number of features that they put out."""
    if isinstance(widths, int):
        return nn.Linear(channels, widths) if widths else None, widths or channels
    layers = [layer for pair in pairwise([channels, *widths]) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1]), widths[-1]


class CovariancePool(nn.Module):
    """Which features occur together, where an average says which occur (Li et al. 2018).

    From a map (N, C, H, W) it makes `out_features` numbers, of about unit length.
    """

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.reduce = nn.Conv2d(in_channels, width, 1)
        self.out_features = width * (width // 2 + 1)

    def forward(self, x: Tensor) -> Tensor:
        return covariance_root(self.reduce(x))


@torch.fx.wrap
def covariance_root(x: Tensor) -> Tensor:
    """The square root of the channels' mean products, with each pair of channels about once.

    The root keeps a pattern that fills the picture from drowning one that occurs once.
    """
    with torch.autocast(x.device.type, enabled=False):  # the iteration does not bear half precision
        points = x.float().flatten(2)
        root = points @ points.transpose(1, 2) / (points.square().sum((1, 2), keepdim=True) + 1e-12)
        channels = torch.arange(x.shape[1], device=x.device)
        inverse = identity = (channels[:, None] == channels).float()
        for _ in range(ITERATIONS):
            step = 1.5 * identity - 0.5 * inverse @ root
            root, inverse = root @ step, step @ inverse
    partners = (channels[:, None] + channels[: x.shape[1] // 2 + 1]) % x.shape[1]
    return root.flatten(1)[:, (x.shape[1] * channels[:, None] + partners).flatten()]
