"""What each study can be asked. The defaults are made to finish in minutes on two cores."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from resnetkit.models import architecture
from resnetkit.support.errors import UserError

Count = Annotated[int, Field(ge=1)]
Images = Annotated[int, Field(ge=2)]
Seeds = Annotated[int, Field(ge=1, le=1000)]
Depths = Annotated[tuple[int, ...], Field(min_length=1)]
Side = Annotated[int, Field(ge=4, le=256)]


@dataclass(frozen=True, kw_only=True)
class SeedSettings:
    seeds: Seeds = 1  # how many; several give error bands
    seed: Annotated[int, Field(ge=0, le=2**31)] = 0  # the first

    @property
    def all_seeds(self) -> range:
        return range(self.seed, self.seed + self.seeds)


@dataclass(frozen=True, kw_only=True)
class TwinSettings(SeedSettings):
    """Plain and residual networks of the CIFAR family, on pictures of at most `size` pixels a side."""

    depths: Depths
    size: Side = 16

    def __post_init__(self) -> None:
        object.__setattr__(self, "depths", tuple(sorted(set(self.depths))))
        for depth in self.depths:
            if depth < 8 or depth % 6 != 2:
                below = max(depth - (depth - 2) % 6, 8)
                raise UserError(f"A depth is 6n + 2, such as {below} or {below + 6}, and not {depth}.")
            architecture(f"resnet{depth}-cifar")


@dataclass(frozen=True, kw_only=True)
class DepthSettings(TwinSettings):
    depths: Depths = (20, 56)
    images: Images = 2500  # to train on
    epochs: Count = 20


@dataclass(frozen=True, kw_only=True)
class GradientSettings(TwinSettings):
    depths: Depths = (20, 56, 110, 302, 1202)
    size: Side = 32
    images: Images = 10  # in the one batch


@dataclass(frozen=True, kw_only=True)
class IdentitySettings:
    images: Images | None = None  # None: as many as suit the network's cost
    epochs: Count | None = None  # if there is no model: train one for this long, even if `depth` saved others


@dataclass(frozen=True, kw_only=True)
class LesionSettings(IdentitySettings, SeedSettings):
    seeds: Seeds = 3


@dataclass(frozen=True, kw_only=True)
class PathSettings(LesionSettings):
    samples: Count = 24  # paths of each length, for each seed
