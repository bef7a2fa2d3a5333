"""Blocks, networks and the table of variants, in plain PyTorch. Read `blocks.py`, then `resnet.py`."""

from resnetkit.models.blocks import Block, Bottleneck, PreActBlock, PreActBottleneck, ResidualBlock
from resnetkit.models.building import assemble, build, outline, zero_branch
from resnetkit.models.quick import QuickNet
from resnetkit.models.resnet import Network, ResNet
from resnetkit.models.variants import NAMES, Architecture, architecture

__all__ = [
    "NAMES",
    "Architecture",
    "Block",
    "Bottleneck",
    "Network",
    "PreActBlock",
    "PreActBottleneck",
    "QuickNet",
    "ResNet",
    "ResidualBlock",
    "architecture",
    "assemble",
    "build",
    "outline",
    "zero_branch",
]
