"""A checkpoint's tensors as layers, each known by its shapes, and the tree that their names make."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os.path import commonprefix

import torch
from torch import Tensor

type Place = tuple[str, ...]  # the parts of a dotted name

NORM_TENSORS = ("weight", "bias", "running_mean", "running_var")
EPSILON = 1e-5  # batch norm's


@dataclass(frozen=True, eq=False)
class Layer:
    place: Place
    tensors: dict[str, Tensor]  # by the last part of their names

    @property
    def name(self) -> str:
        return ".".join(self.place)

    @property
    def index(self) -> int | None:
        """Its number, if it is in a `Sequential`."""
        return int(self.place[-1]) if self.place and self.place[-1].isdecimal() else None

    @property
    def shape(self) -> tuple[int, ...]:
        """Of its weight: outputs, inputs and a filter's sides."""
        return tuple(self.tensors.get("weight", self.tensors.get("running_var", torch.empty(()))).shape)

    @property
    def is_convolution(self) -> bool:
        return len(self.shape) == 4

    @property
    def is_linear(self) -> bool:
        return len(self.shape) == 2

    @property
    def is_norm(self) -> bool:
        return len(self.shape) == 1 and not self.tensors.keys().isdisjoint(NORM_TENSORS[2:])

    @property
    def named_tensors(self) -> dict[str, Tensor]:
        return {".".join((*self.place, key)): tensor for key, tensor in self.tensors.items()}

    def is_under(self, place: Place) -> bool:
        return self.place[: len(place)] == place


def layers_of(tensors: Mapping[str, Tensor]) -> list[Layer]:
    """In order. A layer that a model holds under two names counts once."""
    groups: dict[Place, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        *parts, key = name.split(".")
        groups[tuple(parts)][key] = tensor
    layers: dict[object, Layer] = {}
    for place, group in groups.items():
        weight = group.get("weight")
        identity = place if weight is None else (weight.data_ptr(), weight.shape)
        layers.setdefault(identity, Layer(place, group))
    return list(layers.values())


def shared_place(layers: Iterable[Layer]) -> Place:
    """The innermost module that holds all of `layers`."""
    return tuple(commonprefix([layer.place for layer in layers]))  # noqa: RUF071 (of parts, not letters)
