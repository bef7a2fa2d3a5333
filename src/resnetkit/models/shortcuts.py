"""What a shortcut does where its block changes the shape of the map.

A  takes every second pixel and pads the new channels with zeros; it has no parameters
B  projects with a 1x1 convolution
C  projects in every block, also where the shape stays
D  averages 2x2 pixels and then projects, so that no pixel is ignored (ResNet-D)
"""

from typing import Literal

from torch import Tensor, nn
from torch.nn import functional as F

from resnetkit.models.blocks import Norm, conv

Shortcut = Literal["A", "B", "C", "D"]


class SubsampleAndPad(nn.Module):
    """Option A. Half of the new channels go before the old ones, and half after."""

    def __init__(self, new_channels: int, stride: int) -> None:
        super().__init__()
        self.before = new_channels // 2
        self.after = new_channels - self.before
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x[:, :, :: self.stride, :: self.stride], (0, 0, 0, 0, self.before, self.after))


def make_shortcut(
    option: Shortcut, in_channels: int, out_channels: int, stride: int, norm: Norm
) -> nn.Module | None:
    """The `downsample` of a block, or None where the input passes as it is."""
    if stride == 1 and in_channels == out_channels and option != "C":
        return None
    if option == "A":
        return SubsampleAndPad(out_channels - in_channels, stride)
    if option == "D":
        pool = nn.AvgPool2d(stride, ceil_mode=True, count_include_pad=False) if stride > 1 else nn.Identity()
        return nn.Sequential(pool, conv(in_channels, out_channels, 1), norm(out_channels))
    return nn.Sequential(conv(in_channels, out_channels, 1, stride), norm(out_channels))
