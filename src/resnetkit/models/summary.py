"""What a network costs: shapes, parameters and multiply-adds, stage by stage."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from resnetkit.models.building import assemble
from resnetkit.models.variants import Architecture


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
    """Follow an empty batch through the network, which gives every shape and computes nothing."""
    side = image_size or architecture.image_size
    shape = (architecture.in_channels, side, side)
    with torch.device("meta"):
        network = assemble(architecture).eval()
    untouched = {name: torch.empty(t.shape, dtype=t.dtype) for name, t in network.state_dict().items()}
    network.load_state_dict(untouched, assign=True)
    ran: list[tuple[nn.Module, int]] = []
    for module in network.modules():
        module.register_forward_hook(lambda layer, _, output: ran.append((layer, _cost(layer, output))))

    def head(x: Tensor) -> Tensor:
        return network.fc(network.pool(network.finish(x)))

    layers = zip(network.layers(), architecture.layers, strict=True)
    parts: list[tuple[str, Callable[[Tensor], Tensor], int]] = [("stem", network.stem, 0)]
    parts += [(f"layer{number}", layer, blocks) for number, (layer, blocks) in enumerate(layers, start=1)]
    x, stages = torch.empty(0, *shape), []
    for name, part, blocks in [*parts, ("head", head, 0)]:
        ran.clear()
        x = part(x)
        parameters = sum(p.numel() for layer, _ in ran for p in layer.parameters(recurse=False))
        stages.append(Stage(name, blocks, tuple(x.shape[1:]), parameters, sum(cost for _, cost in ran)))
    totals = sum(stage.parameters for stage in stages), sum(stage.multiply_adds for stage in stages)
    return Summary(architecture.name, architecture.depth, shape, *totals, stages, architecture)


def _cost(layer: nn.Module, output: Tensor) -> int:
    """Each weight is used once for each position of the output."""
    return layer.weight.numel() * output.shape[2:].numel() if isinstance(layer, nn.Conv2d | nn.Linear) else 0
