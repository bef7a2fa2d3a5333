"""Follows the features through a checkpoint's linear layers, and folds those into a head of ours."""

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from resnetkit.data.matching import IMAGENET_CLASSES
from resnetkit.inference.importing.checkpoints import Module
from resnetkit.inference.importing.layers import EPSILON, NORM_TENSORS, Layer, Place
from resnetkit.support.errors import UserError

type Step = Layer | None  # a linear layer, a batch norm, or None for a ReLU

_FOR_TRAINING = re.compile("proj|aux")
_LONGEST = 100  # a head has fewer modules


class Head(NamedTuple):
    tensors: dict[str, Tensor]  # under our names
    fields: dict[str, Any]  # of the architecture
    assumptions: list[str]


def chains(layers: list[Layer], features: int) -> list[list[Layer]]:
    """Each series of linear layers of which the first takes the features, and each next one what came out."""
    left, found = [layer for layer in layers if layer.is_linear], []
    while starts := [layer for layer in left if layer.shape[1] in (features, 2 * features)]:
        unfed = (
            one for one in starts if all(other is one or other.shape[0] != one.shape[1] for other in starts)
        )
        chain, step = list[Layer](), next(unfed, starts[0])
        while True:
            at = left.index(step)
            chain.append(left.pop(at))
            following = [layer for layer in left[at:] + left[:at] if layer.shape[1] == step.shape[0]]
            if not following:
                break
            step = following[0]
        found.append(chain)
    return found


def likeliest(rivals: list[list[Layer]], body: Place) -> list[list[Layer]]:
    """Not a head that only training needs, and not ImageNet's where a backbone still has it."""

    def doubt(chain: list[Layer]) -> tuple[bool, bool]:
        last = chain[-1]
        return bool(_FOR_TRAINING.search(last.name)), last.is_under(body) and last.shape[
            0
        ] == IMAGENET_CLASSES

    return [chain for chain in rivals if doubt(chain) == min(map(doubt, rivals))]


def steps_of(
    chain: list[Layer], layers: list[Layer], body: Place, modules: Mapping[str, Module], relu: bool | None
) -> list[Step]:
    """`chain` with its batch norms and ReLUs. `relu` says whether it has any, which no tensor shows."""
    widths = [chain[0].shape[1], *(layer.shape[0] for layer in chain)]
    norms: list[list[Layer]] = [[] for _ in widths]
    for norm in layers:
        gaps = [gap for gap, width in enumerate(widths) if norm.is_norm and width == norm.shape[0]]
        passed = sum(layers.index(layer) < layers.index(norm) for layer in chain) if gaps else 0
        if gaps:
            norms[min(gaps, key=lambda gap: abs(gap - passed))].append(norm)
    steps: list[Step] = [*norms[0], chain[0]]
    for (layer, following), between in zip(pairwise(chain), norms[1:], strict=False):
        early = [norm for norm in between if len(_between(layer, norm) or ()) == 0]
        has_relu = _has_relu(layer, following, between, body, modules) if relu is None else relu
        steps += [*early, *[None] * has_relu, *(norm for norm in between if norm not in early), following]
    return [*steps, *norms[-1]]


def _between(first: Layer, second: Layer) -> list[str] | None:
    """The names of the modules between two of one `Sequential`. None if they are not in one."""
    module, start, end = first.place[:-1], first.index, second.index
    if module != second.place[:-1] or start is None or end is None or not 0 < end - start < _LONGEST:
        return None
    return [".".join((*module, str(index))) for index in range(start + 1, end)]


def _has_relu(
    layer: Layer, following: Layer, norms: list[Layer], body: Place, modules: Mapping[str, Module]
) -> bool:
    between = _between(layer, following)
    if (
        between is None
    ):  # a backbone's own last layer has none after it, unless the next module begins with one
        leaves_backbone = layer.place[:-1] == body and following.place[:-1] != body
        return not leaves_backbone or bool(following.index)
    unknown = set(between) - {norm.name for norm in norms}
    return any(name not in modules or modules[name].kind == "ReLU" for name in unknown)


def folded(steps: list[Step], features: int, body: Place, softmax: bool) -> Head:
    """All that lies between two ReLUs is one linear layer. For a `softmax`, one output gets a 0 before it."""
    linear = [step for step in steps if step and step.is_linear]
    maps = [_product(part) for part in _split(steps)]
    assumptions = [f"{layer.name} has no bias" for layer in linear if "bias" not in layer.tensors]
    if len(steps) > 1:
        told = ", ".join("ReLU" if step is None else step.name for step in steps)
        assumptions.append(f"the head is {told}" + " (--set head_relu=true or false)" * (len(linear) > 1))
    if concat_pool := linear[0].shape[1] != features:
        is_timms = linear[0].place == (*body, "fc")
        order = (
            "mean and then its maximum, as in timm" if is_timms else "maximum and then its mean, as in fastai"
        )
        assumptions.append(f"the head takes each channel's {order}")
        maps[0] = maps[0][0].roll(features * is_timms, 1), maps[0][1]
    if softmax and len(maps[-1][1]) == 1:
        assumptions.append("the one output is the logit of the second of two classes, for a sigmoid (--task)")
        weight, bias = (torch.cat([torch.zeros_like(tensor), tensor]) for tensor in maps[-1])
        maps[-1] = weight, bias
    *hidden, classes = (len(bias) for _, bias in maps)
    names = ["hidden"] if len(hidden) == 1 else [f"hidden.{2 * index}" for index in range(len(hidden))]
    tensors: dict[str, Tensor] = {}
    for name, (weight, bias) in zip([*names, "fc"], maps, strict=True):
        tensors |= {f"{name}.weight": weight, f"{name}.bias": bias}
    width = tuple(hidden) if len(hidden) > 1 else sum(hidden)
    return Head(
        tensors, {"num_classes": classes, "head_width": width, "concat_pool": concat_pool}, assumptions
    )


def _split(steps: list[Step]) -> list[list[Layer]]:
    parts: list[list[Layer]] = [[]]
    for step in steps:
        if step is None:
            parts.append([])
        else:
            parts[-1].append(step)
    return parts


def _product(layers: list[Layer]) -> tuple[Tensor, Tensor]:
    """The weight and bias of the layers in a row. A batch norm's weight is a diagonal, kept as a vector."""
    weight, bias = _affine(layers[0])
    for factor, shift in map(_affine, layers[1:]):
        bias = (factor @ bias if factor.ndim == 2 else factor * bias) + shift
        if weight.ndim == 1:
            weight = factor * weight
        else:
            weight = factor @ weight if factor.ndim == 2 else factor[:, None] * weight
    return weight, bias


def _affine(layer: Layer) -> tuple[Tensor, Tensor]:
    count = layer.shape[0]
    tensors = {"weight": torch.ones(count), "bias": torch.zeros(count)} | layer.tensors
    for key in NORM_TENSORS[1 : 4 if layer.is_norm else 2]:
        if key not in tensors or tensors[key].shape != (count,):
            raise UserError(f"The tensor {layer.name}.{key} is missing, or does not have {count} numbers.")
    weight, bias = tensors["weight"].double(), tensors["bias"].double()
    if layer.is_linear:
        return weight, bias
    weight = weight / (tensors["running_var"].double() + EPSILON).sqrt()
    return weight, bias - weight * tensors["running_mean"].double()
