"""The small residual network of the `quick` recipe, made to learn much in few steps."""

from collections import OrderedDict
from collections.abc import Sequence

from torch import Tensor, nn

from resnetkit.models.blocks import Norm, ResidualBlock, conv
from resnetkit.models.network import Network


class QuickNet(Network):
    """A frozen whitening layer, then stages that each widen, pool, and add `layers[i]` residual blocks.

    Training fills `whiten.weight` (8 * in_channels, in_channels, 2, 2) from the training images: the
    whitened directions of their 2x2 patches, each with both signs so that the ReLU loses nothing.
    Every stage halves the map, so three stages need images of at least 8 pixels.
    """

    def __init__(
        self,
        layers: Sequence[int],
        num_classes: int = 10,
        *,
        widths: Sequence[int],
        in_channels: int = 3,
        head_scale: float = 1.0,
        norm: Norm = nn.BatchNorm2d,
    ) -> None:
        super().__init__()
        channels = 8 * in_channels
        self.pad = nn.ReplicationPad2d((0, 1, 0, 1))  # keeps the side even, so that pooling drops no edge
        self.whiten = nn.Conv2d(in_channels, channels, 2, bias=False).requires_grad_(False)
        self.relu = nn.ReLU()
        for stage, (count, width) in enumerate(zip(layers, widths, strict=True), start=1):
            parts: OrderedDict[str, nn.Module] = OrderedDict(
                conv=conv(channels, width, 3), pool=nn.MaxPool2d(2), bn=norm(width), relu=nn.ReLU()
            )
            parts.update({f"block{i + 1}": ResidualBlock(width, width, norm=norm) for i in range(count)})
            self.add_module(f"layer{stage}", nn.Sequential(parts))
            channels = width
        self.head_scale = head_scale
        self.fc = nn.Linear(channels, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        for stage in self.layers():
            x = stage(x)
        return self.fc(self.pool(x))

    def stem(self, x: Tensor) -> Tensor:
        return self.relu(self.whiten(self.pad(x)))

    def pool(self, features: Tensor) -> Tensor:
        """The maximum of each channel. The head's scale is applied here, so `fc` gives the logits."""
        return features.amax((2, 3)) * self.head_scale
