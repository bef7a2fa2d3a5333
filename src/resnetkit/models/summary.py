"""What a network costs: shapes, parameters and multiply-adds, stage by stage."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from resnetkit.models.building import outline
from resnetkit.models.variants import Architecture

BUILT = 2  # blocks of a stage


@dataclass(frozen=True)
class Stage:
    name: str
    blocks: int
    output: tuple[int, ...]  # for one image
    parameters: int
    multiply_adds: int


@dataclass(frozen=True)
class Summary:
    name: str
    depth: int
    input: tuple[int, int, int]
    parameters: int
    multiply_adds: int  # of convolutions and the head, for one image
    stages: list[Stage]
    architecture: Architecture


@torch.no_grad()
def summarise(architecture: Architecture, image_size: int | None = None) -> Summary:
    """Follow an empty batch through the network, which gives every shape and computes nothing.

    A stage's blocks are all alike from the second on, so only two of them are built.
    """
    side = image_size or architecture.image_size
    shape = (architecture.in_channels, side, side)
    network = outline(replace(architecture, layers=tuple(min(n, BUILT) for n in architecture.layers))).eval()
    untouched = {name: torch.empty(t.shape, dtype=t.dtype) for name, t in network.state_dict().items()}
    network.load_state_dict(untouched, assign=True)

    maps: list[Tensor] = []

    def head(x: Tensor) -> Tensor:
        return network.fc(network.pool_stages([*maps[:-1], network.finish(x)]))

    layers = list(zip(network.layers(), architecture.layers, strict=True))
    parts: list[tuple[str, Callable[[Tensor], Tensor], int]] = [("stem", network.stem, 0)]
    parts += [(f"layer{number}", layer, blocks) for number, (layer, blocks) in enumerate(layers, start=1)]
    last_units = [([*layer.children()][-1], blocks) for layer, blocks in layers]
    times = {module: 1 + max(blocks - BUILT, 0) for unit, blocks in last_units for module in unit.modules()}
    ran: list[tuple[int, int]] = []  # the parameters and multiply-adds of each layer that has run

    def count(layer: nn.Module, _: object, output: Tensor) -> None:
        own, repeats = sum(p.numel() for p in layer.parameters(recurse=False)), times.get(layer, 1)
        ran.append((repeats * own, repeats * _cost(layer, output)))

    for module in network.modules():
        module.register_forward_hook(count)
    x, stages = torch.empty(0, *shape), []
    for name, part, blocks in [*parts, ("head", head, 0)]:
        ran.clear()
        maps.append(x := part(x))
        stages.append(Stage(name, blocks, tuple(x.shape[1:]), *map(sum, zip(*ran, strict=True))))
    totals = sum(stage.parameters for stage in stages), sum(stage.multiply_adds for stage in stages)
    return Summary(architecture.name, architecture.depth, shape, *totals, stages, architecture)


def _cost(layer: nn.Module, output: Tensor) -> int:
    """Each weight is used once for each position of the output."""
    return layer.weight.numel() * output.shape[2:].numel() if isinstance(layer, nn.Conv2d | nn.Linear) else 0
