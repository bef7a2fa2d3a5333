"""Gives our names to a network's stem and stages: by torchvision's names, or else by shapes and order."""

import re
from collections import defaultdict, deque
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from resnetkit.data.images.preprocessing import MAX_BANDS
from resnetkit.inference.importing.layers import EPSILON, Layer, Place, shared_place
from resnetkit.inference.weights import for_colour
from resnetkit.support.errors import UserError

type Body = dict[str, Layer]  # by our names

_WRAPPERS = ("module", "_orig_mod")  # what DataParallel and torch.compile add to names
_IN_BODY = re.compile(r"(conv1|bn1|last|layer\d+)(\..+)?")
_USUAL_LAYER = re.compile(r"conv1(\.\d)?|bn1|last\.0|layer\d+\.\d+\.((conv|bn)\d|downsample(\.\d)?)")


class Misfit(UserError):
    """A layer has no place in a ResNet."""

    def __init__(self, layer: Layer, why: str = "has no place in one") -> None:
        super().__init__(f"{layer.name} {why}")


class _Block(NamedTuple):
    branch: list[Layer]
    shortcut: list[Layer]  # one convolution or none

    @property
    def ends(self) -> tuple[int, int]:
        """Its channels, out and in."""
        return self.branch[-1].shape[0], self.branch[0].shape[1]


def is_stem(layer: Layer) -> bool:
    """With other bands than RGB or grey, only its large filters tell it from a narrow network's layers."""
    if not layer.is_convolution:
        return False
    _, channels, side, _ = layer.shape
    return (channels in (1, 3) and side > 1) or (channels <= MAX_BANDS and side > 3)


def by_names(layers: list[Layer], strictly: bool = True) -> Body:
    """Empty if the names are not torchvision's. Unless `strictly`, a few of them will do."""
    inner = [layer for layer in layers if any(re.fullmatch(r"layer\d+", part) for part in layer.place)]
    if not inner:
        return {}
    first = inner[0].place
    root = first[: next(index for index, part in enumerate(first) if re.fullmatch(r"layer\d+", part))]
    body = {}
    for layer in layers:
        name = ".".join(part for part in layer.place[len(root) :] if part not in _WRAPPERS)
        if layer.is_under(root) and _IN_BODY.fullmatch(name):
            body[name.replace(".shortcut", ".downsample")] = layer
    known = [name for name, layer in body.items() if layer.is_convolution or layer.is_norm]
    has_stem = any(is_stem(layer) for layer in body.values())
    has_stem_norm = "bn1" in body or "last.0" in body or not any(layer.is_norm for layer in layers)
    is_usual = has_stem and has_stem_norm and all(map(_USUAL_LAYER.fullmatch, known))
    return body if is_usual or (not strictly and "layer1.0.conv2" in body) else {}


def by_order(layers: list[Layer]) -> Body:
    """For blocks that end in batch norm, with a projection wherever the shape changes.

    Without those, nothing would tell a ResNet from another stack of convolutions.
    """
    convolutions = sorted((layer for layer in layers if layer.is_convolution), key=_stem_first(layers))
    start = [layer.shape for layer in convolutions[:3]]
    is_deep = len(start) == 3 and all(shape[2] == 3 for shape in start) and start[1][0] != start[2][0]
    places = (
        [("conv1.0", "conv1.1"), ("conv1.3", "conv1.4"), ("conv1.6", "bn1")]
        if is_deep
        else [("conv1", "bn1")]
    )
    names = dict(zip(convolutions, places, strict=False))
    blocks = _blocks(convolutions[len(places) :])
    if not any(block.shortcut for block in blocks):
        raise Misfit(convolutions[0], "is followed by no shortcut with weights")
    shortcuts = {layer for block in blocks for layer in block.shortcut}
    try:
        norms = _norms_of(convolutions, layers)
    except Misfit:
        norms = _norms_of([layer for layer in convolutions if layer not in shortcuts], layers)
        norms |= {layer: _idle_norm(layer) for layer in shortcuts}
    pools = int(any(map(_pools_first, blocks)))
    projects_all = all(block.shortcut for block in blocks) and _has_needless_projections(blocks)
    stage, index = 1, -1
    for block in blocks:
        changes = block.ends[0] != block.ends[1]
        if changes and not block.shortcut:
            raise Misfit(block.branch[0], "changes the width without a shortcut that does")
        begins = block is not blocks[0] and (changes if projects_all else bool(block.shortcut))
        stage, index = (stage + 1, 0) if begins else (stage, index + 1)
        at = f"layer{stage}.{index}"
        names |= {layer: (f"{at}.conv{n}", f"{at}.bn{n}") for n, layer in enumerate(block.branch, start=1)}
        names |= dict.fromkeys(block.shortcut, (f"{at}.downsample.{pools}", f"{at}.downsample.{pools + 1}"))
    body: Body = {}
    for convolution, (name, norm_name) in names.items():
        body |= {name: convolution, norm_name: norms[convolution]}
    return body


def _stem_first(layers: list[Layer]) -> Callable[[Layer], bool]:
    """A sort key. Sorted names can put the stem anywhere, but its layers share a module or come first."""
    convolutions = [layer for layer in layers if layer.is_convolution]
    stem = next((layer for layer in convolutions if is_stem(layer)), None)
    if stem is None:
        raise Misfit(convolutions[0], f"takes {convolutions[0].shape[1]} channels, and not RGB or grey")
    module = stem.place[: len(shared_place(convolutions)) + 1]
    return lambda layer: not layer.is_under(module)


def _norms_of(convolutions: list[Layer], layers: list[Layer]) -> dict[Layer, Layer]:
    """Each convolution's is the first one left in the innermost module around it that has any."""
    within: dict[Place, deque[Layer]] = defaultdict(deque)
    for layer in layers:
        for depth in range(len(layer.place) if layer.is_norm else 0):
            within[layer.place[:depth]].append(layer)
    norms: dict[Layer, Layer] = {}
    for convolution in sorted(convolutions, key=lambda layer: -len(layer.place)):
        around = (within[convolution.place[:depth]] for depth in reversed(range(len(convolution.place))))
        norm = next((queue[0] for queue in around if queue), None)
        if norm is None or norm.shape[0] != convolution.shape[0]:
            raise Misfit(convolution, "is not followed by batch norm")
        for depth in range(len(norm.place)):
            within[norm.place[:depth]].remove(norm)
        norms[convolution] = norm
    return norms


def _idle_norm(convolution: Layer) -> Layer:
    """One that changes nothing, for a projection that has none."""
    ones = torch.ones(convolution.shape[0])
    return Layer(convolution.place, {"running_mean": 0 * ones, "running_var": ones - EPSILON})


def _blocks(convolutions: list[Layer]) -> list[_Block]:
    """A branch is 3x3, 3x3 or 1x1, 3x3, 1x1. Any other 1x1 is the shortcut of the block before or after."""
    sizes = "".join({(1, 1): "1", (3, 3): "3"}.get(layer.shape[2:], "?") for layer in convolutions)  # type: ignore[arg-type]
    blocks, waiting = list[_Block](), list[Layer]()
    for found in re.finditer("33|." if "33" in sizes else "131|.", sizes):
        layers = convolutions[found.start() : found.end()]
        if len(layers) > 1:
            blocks.append(_Block(layers, waiting))
            if waiting and waiting[0].shape[:2] != blocks[-1].ends:
                raise Misfit(waiting[0])
            waiting = []
        elif found[0] != "1" or waiting:
            raise Misfit(layers[0])
        elif (
            blocks
            and not blocks[-1].shortcut
            and _belongs(layers[0], blocks[-1], convolutions[found.end() :])
        ):
            blocks[-1].shortcut.extend(layers)
        else:
            waiting = layers
    if waiting:
        raise Misfit(waiting[0])
    return blocks


def _belongs(shortcut: Layer, block: _Block, later: list[Layer]) -> bool:
    """To the block before it. Where the next one has the same shape, the nearer name decides."""
    nearness = [len(shared_place([shortcut, layer])) for layer in (block.branch[-1], *later[:1])]
    return shortcut.shape[:2] == block.ends and nearness[0] == max(nearness)


def _pools_first(block: _Block) -> bool:
    """Whether the projection is the second module of its shortcut, as in ResNet-D."""
    depth = len(shared_place([*block.branch, *block.shortcut]))
    return any(layer.place[depth + 1 : depth + 2] == ("1",) for layer in block.shortcut)


def _has_needless_projections(blocks: list[_Block]) -> bool:
    """Option C, if most blocks keep their width. One or two may be a stage that only halves the map."""
    return 2 * sum(before.ends[0] == block.ends[0] for before, block in pairwise(blocks)) >= len(blocks)


def tensors_of(body: Body) -> dict[str, Tensor]:
    """A state dict under our names. Batch norm takes over a bias before it, and a grey stem the luma."""
    tensors = {
        f"{name}.{key}": tensor for name, layer in body.items() for key, tensor in layer.tensors.items()
    }
    for name, layer in body.items():
        if layer.is_norm and layer.tensors.keys().isdisjoint(("weight", "bias")):
            ones = torch.ones(layer.shape)
            tensors |= {f"{name}.weight": ones, f"{name}.bias": 0 * ones}
        mean = f"{_norm_after(name)}.running_mean"
        bias = layer.tensors.get("bias") if layer.is_convolution and "last.0" not in body else None
        if bias is not None and mean in tensors and tensors[mean].shape == bias.shape:
            tensors[mean] = tensors[mean].float() - tensors.pop(f"{name}.bias").float()
        if name in ("conv1", "conv1.0") and layer.is_convolution:
            if not is_stem(layer):
                raise Misfit(layer, f"takes {layer.shape[1]} channels, and not RGB or grey")
            if layer.shape[1] == 1:
                tensors[f"{name}.weight"] = for_colour(layer.tensors["weight"].float())
    return tensors


def _norm_after(name: str) -> str:
    if name == "conv1.6":
        return "bn1"
    module, _, last = name.rpartition(".")
    return f"{module}.{int(last) + 1}" if last.isdecimal() else name.replace("conv", "bn")
