"""Blocks, networks and the table of variants, in plain PyTorch. Read `blocks.py`, then `resnet.py`."""

from resnetkit.models.blocks import Block, Bottleneck, PreActBlock, PreActBottleneck, ResidualBlock
from resnetkit.models.building import assemble, build, outline, zero_branch
from resnetkit.models.channels import adapt_channels
from resnetkit.models.heads import ExtendedResNet
from resnetkit.models.network import Network, has_known_forward
from resnetkit.models.quick import QuickNet
from resnetkit.models.resnet import ResNet
from resnetkit.models.variants import NAMES, Architecture, architecture

__all__ = [
    "NAMES",
    "Architecture",
    "Block",
    "Bottleneck",
    "ExtendedResNet",
    "Network",
    "PreActBlock",
    "PreActBottleneck",
    "QuickNet",
    "ResNet",
    "ResidualBlock",
    "adapt_channels",
    "architecture",
    "assemble",
    "build",
    "has_known_forward",
    "outline",
    "zero_branch",
]
