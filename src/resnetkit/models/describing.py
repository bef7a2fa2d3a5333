"""Whether an `Architecture` still describes a network, which its user may have changed since it was built."""

from dataclasses import replace

import torch
from torch import nn

from resnetkit.models.ablation import StochasticDepth
from resnetkit.models.blocks import Block
from resnetkit.models.building import outline
from resnetkit.models.network import Network
from resnetkit.models.variants import Architecture
from resnetkit.support.errors import UserError

# These change no answer of a trained network, or else are in its state dict.
_FREE_SETTINGS = ("training", "momentum", "inplace", "drop", "deleted")


class Changed(UserError):
    """The network is not one that any architecture like its own would build."""


def described(network: nn.Module, architecture: Architecture) -> Architecture:
    """`architecture` with the network's numbers of blocks and classes, if that builds this very network."""
    if isinstance(network, Network):
        counts = [sum(isinstance(m, Block) for m in stage.modules()) for stage in network.layers()]
        if len(counts) == len(architecture.layers) and all(counts):
            architecture = replace(architecture, layers=tuple(counts))
        if isinstance(network.fc, nn.Linear):
            architecture = replace(architecture, num_classes=network.fc.out_features)
    built = _modules(outline(architecture))
    found = _modules(network)
    for name in built | found:
        if name not in built or name not in found or not _is_like(found[name], built[name]):
            raise Changed(f"{name or 'the network'} is not as {architecture.name} has it")
    return architecture


def _modules(network: nn.Module) -> dict[str, nn.Module]:
    """All but stochastic depth, which is off in a trained network."""
    modules = dict(network.named_modules(remove_duplicate=False))
    idle = tuple(f"{name}." for name, module in modules.items() if isinstance(module, StochasticDepth))
    return {name: module for name, module in modules.items() if not f"{name}.".startswith(idle)}


def _is_like(module: nn.Module, built: nn.Module) -> bool:
    """In class, settings, methods and shapes, and in the order of its parts where that is their sequence."""
    if type(module) is not type(built):
        return False
    names = {name for name in vars(module) | vars(built) if hasattr(built, name) and name[0] != "_"}
    return (
        all(getattr(module, name, None) == getattr(built, name) for name in names.difference(_FREE_SETTINGS))
        and _shapes(module) == _shapes(built)
        and (not isinstance(built, nn.Sequential) or list(module._modules) == list(built._modules))
    )


def _shapes(module: nn.Module) -> dict[str, torch.Size]:
    tensors = (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False))
    return {name: tensor.shape for name, tensor in tensors}
