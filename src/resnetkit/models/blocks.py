"""The three residual blocks: basic, bottleneck and pre-activation.

Each computes `branch(x) + shortcut(x)`. The branch only has to learn a correction to its input,
and the shortcut carries both the signal and the gradient past it.
"""

from collections.abc import Callable

from torch import Tensor, nn

from resnetkit.models.ablation import Ablatable

Norm = Callable[[int], nn.Module]


def conv(in_channels: int, out_channels: int, size: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    """A convolution that keeps the map's size at stride 1. It has no bias: batch norm would cancel it."""
    return nn.Conv2d(in_channels, out_channels, size, stride, padding=size // 2, groups=groups, bias=False)


class Block(Ablatable):
    """What all blocks share. A block is `ablated` only if an experiment has turned off one of its paths."""

    expansion = 1  # the block puts out `expansion * out_channels` channels
    downsample: nn.Module | None

    def __init__(self) -> None:
        super().__init__()
        self.relu = nn.ReLU()

    def shortcut(self, x: Tensor) -> Tensor:
        """The input itself, reshaped by `downsample` if the branch changes its shape."""
        return x if self.downsample is None else self.downsample(x)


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

    def forward(self, x: Tensor) -> Tensor:
        if self.ablated:
            return self.relu(self.remaining_paths(x))
        return self.relu(self.branch(x) + self.shortcut(x))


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

    def forward(self, x: Tensor) -> Tensor:
        if self.ablated:
            return self.relu(self.remaining_paths(x))
        return self.relu(self.branch(x) + self.shortcut(x))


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

    def forward(self, x: Tensor) -> Tensor:
        x = self.enter(x)
        if self.ablated:
            return self.remaining_paths(x)
        return self.branch(x) + self.shortcut(x)


class PreActBottleneck(PreActBlock):
    """The pre-activation block in its 1x1, 3x3, 1x1 form, as in ResNet-164 and ResNet-1001."""

    expansion = 4
