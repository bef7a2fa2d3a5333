"""From an `Architecture` to a network with its starting weights."""

from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from resnetkit.models.ablation import StochasticDepth
from resnetkit.models.blocks import Block, Bottleneck, Norm, PreActBlock, PreActBottleneck, ResidualBlock
from resnetkit.models.heads import HEAD_OPTIONS, ExtendedResNet
from resnetkit.models.network import Network
from resnetkit.models.quick import QuickNet
from resnetkit.models.resnet import ResNet
from resnetkit.models.variants import Architecture

# Each block, and the fields of an architecture that it takes.
BLOCKS: dict[str, tuple[type[Block], tuple[str, ...]]] = {
    "basic": (ResidualBlock, ()),
    "bottleneck": (Bottleneck, ("stride_first", "groups", "group_width")),
    "preact": (PreActBlock, ()),
    "preact-bottleneck": (PreActBottleneck, ("stride_first",)),
}


def build(architecture: Architecture) -> Network:
    """A new network. Its weights are drawn from PyTorch's global generator."""
    network = assemble(architecture)
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            _initialise(module, architecture.init)
    if architecture.zero_init_residual:
        for block in network.blocks():
            zero_branch(block)
    return network


def assemble(architecture: Architecture) -> Network:
    """The layers alone, as PyTorch initialises them: enough where weights are about to be loaded."""
    a = architecture
    norm: Norm = nn.BatchNorm2d if a.batch_norm else nn.Identity
    common: dict[str, Any] = {"widths": a.widths, "in_channels": a.in_channels, "norm": norm}
    network: Network
    if a.stem == "whitening":
        network = QuickNet(a.layers, a.num_classes, head_scale=a.head_scale, **common)
    else:
        kind, fields = BLOCKS[a.block]
        head = {field: getattr(a, field) for field in HEAD_OPTIONS if getattr(a, field)}
        common |= {field: getattr(a, field) for field in (*fields, "stem", "stem_width")} | head
        common["shortcut"] = "A" if a.plain else a.shortcut  # a plain network needs no weights there
        network = (ExtendedResNet if head else ResNet)(kind, a.layers, a.num_classes, **common)
    blocks = network.blocks()
    for position, block in enumerate(blocks, start=1):
        block.plain = a.plain
        if a.stochastic_depth:
            block.drop = StochasticDepth(a.stochastic_depth * position / len(blocks))
    return network


def outline(architecture: Architecture) -> Network:
    """The layers with the shapes of their weights, and no values. It takes neither memory nor time."""
    with torch.device("meta"), _WithoutDrawing():
        return assemble(architecture)


class _WithoutDrawing(TorchFunctionMode):
    """Drawing even a meta tensor's values makes PyTorch import SymPy, which takes half a second."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (nn.init.kaiming_uniform_, nn.init.uniform_):
            return kwargs["tensor"]
        return function(*args, **kwargs or {})


@torch.no_grad()
def zero_branch(block: Block) -> None:
    """Zero the last layer of the branch (its batch norm, if it ends in one): the block is its shortcut."""
    last = [layer for layer in block.children() if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)][-1]
    for parameter in last.parameters():
        parameter.zero_()


@torch.no_grad()
def _initialise(layer: nn.Conv2d, scheme: str) -> None:
    if scheme == "he":
        nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    elif scheme == "identity" and layer.weight.requires_grad and layer.groups == 1:
        nn.init.dirac_(layer.weight[: layer.in_channels])  # these filters copy the input; the rest are random
    if layer.bias is not None:
        layer.bias.zero_()
