"""What every network here can do besides `forward`: give its stages, its maps and its embedding."""

from collections.abc import Sequence
from typing import TypeGuard

from torch import Tensor, nn

from resnetkit.models.blocks import Block


class Network(nn.Module):
    """A stem, stages, a pool and a linear head, each of which can be called without the rest."""

    fc: nn.Linear

    def stem(self, x: Tensor) -> Tensor:
        """From images to the map that the first stage takes."""
        raise NotImplementedError

    def finish(self, x: Tensor) -> Tensor:
        """What follows the last stage, before the pool."""
        return x

    def pool(self, features: Tensor) -> Tensor:
        """From the last map (N, C, H, W) to one vector for each image (N, D)."""
        raise NotImplementedError

    def pool_stages(self, maps: Sequence[Tensor]) -> Tensor:
        """From the maps of `stages` to what `fc` takes. Most networks use only the last."""
        return self.pool(maps[-1])

    def layers(self) -> list[nn.Module]:
        """The stages: whatever modules are called `layer1`, `layer2` and so on, in that order."""
        numbers = [int(name[5:]) for name in self._modules if name[:5] == "layer" and name[5:].isdigit()]
        stages = [self._modules[f"layer{number}"] for number in sorted(numbers)]
        return [stage for stage in stages if stage is not None]

    def blocks(self) -> list[Block]:
        """Every residual block, from the input to the output."""
        return [module for module in self.modules() if isinstance(module, Block)]

    def stages(self, x: Tensor) -> list[Tensor]:
        """The map that each stage puts out."""
        maps = [self.stem(x)]
        for stage in self.layers():
            maps.append(stage(maps[-1]))
        return [*maps[1:-1], self.finish(maps[-1])]

    def features(self, x: Tensor) -> Tensor:
        """The last map."""
        return self.stages(x)[-1]

    def embed(self, x: Tensor) -> Tensor:
        """The vector that `fc` takes, for each image."""
        return self.pool_stages(self.stages(x))


def has_known_forward(module: nn.Module) -> TypeGuard[Network]:
    """Whether `module(x)` is `module.fc(module.embed(x))`. A user's subclass may compute something else."""
    return isinstance(module, Network) and type(module).forward.__module__.startswith("resnetkit.models.")
