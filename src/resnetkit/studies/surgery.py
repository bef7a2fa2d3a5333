"""Delete, move and insert residual blocks. Each call returns a new network and leaves the old one alone.

Blocks are numbered from 0, from the input to the output, as `network.blocks()` lists them.
"""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from string import digits
from typing import Any

from torch import nn

from resnetkit.inference import Classifier
from resnetkit.models import Block, Bottleneck, Network, zero_branch
from resnetkit.support.errors import UserError

AnyModel = nn.Module | Classifier


def module_of(model: AnyModel) -> nn.Module:
    return model.network if isinstance(model, Classifier) else model


def residual_network(model: AnyModel) -> Network:
    """`model`'s network, if it is made of this package's blocks."""
    model = module_of(model)
    if not isinstance(model, Network) or not model.blocks():
        raise UserError(
            f"This {type(model).__name__} has none of resnetkit's blocks, so it cannot be taken apart.\n"
            "Use a model such as resnet56, or convert a checkpoint with `resnet import`."
        )
    return model


def keeps_shape(block: Block) -> bool:
    """Whether the block's output has the shape of its input."""
    layers = _convolutions(block)
    return layers[0].in_channels == layers[-1].out_channels and all(
        layer.stride == (1, 1) for layer in layers
    )


def delete_blocks(model: AnyModel, numbers: Iterable[int]) -> Network:
    """Without the branches of these blocks. Their shortcuts stay, so a block that downsamples still does."""
    network = deepcopy(residual_network(model))
    for number in numbers:
        _block(network, number).deleted = True
    return network


def swap_blocks(model: AnyModel, first: int, second: int) -> Network:
    """With two blocks of the same shape in each other's place."""
    order = list(range(len(residual_network(model).blocks())))
    for number in (first, second):
        check_number(number, len(order))
    order[first], order[second] = second, first
    return reorder_blocks(model, order)


def reorder_blocks(model: AnyModel, order: Sequence[int]) -> Network:
    """With block `order[i]` in the place of block `i`. Only blocks of the same shape can change places."""
    network = deepcopy(residual_network(model))
    blocks, names = network.blocks(), _names(network)
    if sorted(order) != list(range(len(blocks))):
        raise UserError(f"The order must name each of the blocks 0 to {len(blocks) - 1} once.")
    for place, number in enumerate(order):
        if _shape(blocks[place]) != _shape(blocks[number]):
            raise UserError(f"Blocks {place} and {number} differ in shape, so they cannot change places.")
        network.set_submodule(names[place], blocks[number])
    return network


def swappable(model: nn.Module) -> list[list[int]]:
    """The groups of two or more blocks that can change places."""
    groups: dict[Any, list[int]] = {}
    for number, block in enumerate(residual_network(model).blocks()):
        groups.setdefault(_shape(block), []).append(number)
    return [group for group in groups.values() if len(group) > 1]


def insert_blocks(model: AnyModel, after: Iterable[int]) -> Network:
    """With a new residual block after each of these. Its branch ends in zeros, so the outputs stay the same.

    The branch's other weights are random, so it can go on to learn.
    """
    network = deepcopy(residual_network(model))
    hosts = [_block(network, number) for number in after]
    for name, block in zip(_names(network), network.blocks(), strict=True):
        if block in hosts and not isinstance(network.get_submodule(name.rpartition(".")[0]), nn.Sequential):
            network.set_submodule(name, nn.Sequential(block).train(block.training))
    for stage in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        names, units = list(stage._modules), []
        for unit in stage._modules.values():
            units += [unit, *(_zeroed_follower(host) for host in hosts if host is unit)]
        if added := len(units) - len(names):  # their names go on counting, as those of a deeper network do
            stem = names[-1].rstrip(digits)
            last = int(names[-1].removeprefix(stem) or 0)
            names += [f"{stem}{last + step}" for step in range(1, added + 1)]
            stage._modules.update(zip(names, units, strict=True))
    return network


def _zeroed_follower(block: Block) -> Block:
    """A block of the same kind that takes `block`'s output and passes it on."""
    layers = _convolutions(block)
    channels = layers[-1].out_channels
    width = channels // block.expansion
    options: dict[str, Any] = {"norm": type(block.bn2)}
    if isinstance(block, Bottleneck):
        groups = layers[1].groups
        options |= {"groups": groups, "group_width": layers[1].out_channels * 64 // (width * groups)}
    kind: Any = type(block)
    follower = kind(channels, width, **options)
    zero_branch(follower)
    return follower.to(layers[0].weight).train(block.training)


def check_number(number: int, blocks: int) -> None:
    if number not in range(blocks):
        raise UserError(f"There is no block {number}: this network has blocks 0 to {blocks - 1}.")


def _block(network: Network, number: int) -> Block:
    blocks = network.blocks()
    check_number(number, len(blocks))
    return blocks[number]


def _names(network: Network) -> list[str]:
    return [name for name, module in network.named_modules() if isinstance(module, Block)]


def _convolutions(block: Block) -> list[nn.Conv2d]:
    """The branch's, in order."""
    return [layer for name, layer in block.named_children() if name.startswith("conv")]  # type: ignore[misc]


def _shape(block: Block) -> tuple[Any, ...]:
    return tuple((layer.weight.shape, layer.stride) for layer in _convolutions(block))
