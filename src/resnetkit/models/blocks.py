"""The three residual blocks: basic, bottleneck and pre-activation.

Each computes `branch(x) + shortcut(x)`. The branch only has to learn a correction to its input,
and the shortcut carries both the signal and the gradient past it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

Norm = Callable[[int], nn.Module]


def conv(in_channels: int, out_channels: int, size: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    """A convolution that keeps the map's size at stride 1. It has no bias: batch norm would cancel it."""
    return nn.Conv2d(in_channels, out_channels, size, stride, padding=size // 2, groups=groups, bias=False)


class Block(nn.Module):
    """What all blocks share: `leave(branch(x) + shortcut(x))`, where `x = enter(input)`."""

    expansion = 1  # the block puts out `expansion * out_channels` channels
    plain = False  # no shortcut: the block is its branch
    deleted = False  # no branch: the block is its shortcut

    def __init__(self) -> None:
        super().__init__()
        self.relu = nn.ReLU()
        self.downsample: nn.Module | None
        self.drop: nn.Module | None = None  # stochastic depth

    def branch(self, x: Tensor) -> Tensor:
        """The learned correction, F(x)."""
        raise NotImplementedError

    def shortcut(self, x: Tensor) -> Tensor:
        """The input itself, reshaped by `downsample` if the branch changes its shape."""
        return x if self.downsample is None else self.downsample(x)

    def enter(self, x: Tensor) -> Tensor:
        """What happens before the two paths part."""
        return x

    def leave(self, x: Tensor) -> Tensor:
        """What happens after they join."""
        return self.relu(x)

    def forward(self, x: Tensor) -> Tensor:
        x = self.enter(x)
        if self.deleted:
            return self.leave(self.shortcut(x))
        out = self.branch(x)
        if self.plain:
            return self.leave(out)
        if self.drop is not None:
            out = self.drop(out)
        return self.leave(out + self.shortcut(x))

    # A deleted block says so in the state dict. Any other has torchvision's keys and no more.
    def _save_to_state_dict(self, destination: dict[str, Tensor], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.deleted:
            destination[f"{prefix}deleted"] = torch.tensor(1)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        self.deleted = bool(state_dict.pop(f"{prefix}deleted", self.deleted))
        super()._load_from_state_dict(state_dict, prefix, *rest)


class ResidualBlock(Block):
    """The basic block of ResNet-18, ResNet-34 and the CIFAR networks: two 3x3 convolutions."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        *,
        norm: Norm = nn.BatchNorm2d,
    ) -> None:
        super().__init__()
        self.conv1 = conv(in_channels, out_channels, 3, stride)
        self.bn1 = norm(out_channels)
        self.conv2 = conv(out_channels, out_channels, 3)
        self.bn2 = norm(out_channels)
        self.downsample = downsample

    def branch(self, x: Tensor) -> Tensor:
        x = self.relu(self.bn1(self.conv1(x)))
        return self.bn2(self.conv2(x))


class Bottleneck(Block):
    """The block of ResNet-50 and deeper: 1x1 to few channels, 3x3 on those, 1x1 back to many.

    ResNeXt splits the 3x3 into `groups` of `group_width` channels (as counted in the first stage), and
    a wide ResNet has one wider group. The paper strides in the first layer (`stride_first`, "v1");
    torchvision and timm stride in the 3x3 ("v1.5").
    """

    expansion = 4

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        *,
        norm: Norm = nn.BatchNorm2d,
        stride_first: bool = False,
        groups: int = 1,
        group_width: int = 64,
    ) -> None:
        super().__init__()
        inner = out_channels * group_width // 64 * groups
        self.conv1 = conv(in_channels, inner, 1, stride if stride_first else 1)
        self.bn1 = norm(inner)
        self.conv2 = conv(inner, inner, 3, 1 if stride_first else stride, groups)
        self.bn2 = norm(inner)
        self.conv3 = conv(inner, out_channels * self.expansion, 1)
        self.bn3 = norm(out_channels * self.expansion)
        self.downsample = downsample

    def branch(self, x: Tensor) -> Tensor:
        x = self.relu(self.bn1(self.conv1(x)))
        x = self.relu(self.bn2(self.conv2(x)))
        return self.bn3(self.conv3(x))


class PreActBlock(Block):
    """Batch norm and ReLU come before each convolution, so nothing at all sits on the shortcut.

    A block that changes shape activates its input once, for both paths.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        *,
        norm: Norm = nn.BatchNorm2d,
        stride_first: bool = True,
    ) -> None:
        super().__init__()
        narrows = self.expansion > 1
        self.bn1 = norm(in_channels)
        self.conv1 = conv(in_channels, out_channels, 1 if narrows else 3, stride if stride_first else 1)
        self.bn2 = norm(out_channels)
        self.conv2 = conv(out_channels, out_channels, 3, 1 if stride_first else stride)
        if narrows:
            self.bn3 = norm(out_channels)
            self.conv3 = conv(out_channels, out_channels * self.expansion, 1)
        self.downsample = downsample

    def enter(self, x: Tensor) -> Tensor:
        return x if self.downsample is None else self.relu(self.bn1(x))

    def branch(self, x: Tensor) -> Tensor:
        if self.downsample is None:
            x = self.relu(self.bn1(x))
        x = self.conv2(self.relu(self.bn2(self.conv1(x))))
        return self.conv3(self.relu(self.bn3(x))) if self.expansion > 1 else x

    def leave(self, x: Tensor) -> Tensor:
        return x


class PreActBottleneck(PreActBlock):
    """The pre-activation block in its 1x1, 3x3, 1x1 form, as in ResNet-164 and ResNet-1001."""

    expansion = 4


class StochasticDepth(nn.Module):
    """In training, drops a whole branch for a share `rate` of the images, and scales it up for the rest."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout3d(rate)

    def forward(self, x: Tensor) -> Tensor:
        return self.dropout(x.unsqueeze(1)).squeeze(1)  # to Dropout3d, each image is now one channel
