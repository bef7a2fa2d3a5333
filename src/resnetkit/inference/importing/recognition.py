"""Works out which ResNet a set of tensors belongs to, from their shapes, once they have our names."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from torch import Tensor

from resnetkit.models import Architecture, architecture
from resnetkit.models.variants import name_of
from resnetkit.support.errors import UserError
from resnetkit.support.validation import validated


def recognise(
    tensors: Mapping[str, Tensor], source: str, name: str | None = None, **options: Any
) -> tuple[Architecture, list[str]]:
    """The architecture, and what had to be assumed because no tensor shows it.

    With a `name`, only what the name leaves open is read from the tensors: a 7x7 or 3x3 stem, and
    shortcut A, B or C. `options` overrule both. The head is not looked at.
    """
    shapes = _Shapes(tensors, source)
    ends = _stem(shapes)
    if name is not None:
        named, shortcut = architecture(name), _shortcut(shapes)
        if {named.stem, ends["stem"]} - {"imagenet", "small"}:
            ends["stem"] = named.stem
        if "D" not in (named.shortcut, shortcut) and named.stem != "whitening":
            ends["shortcut"] = shortcut
        found = architecture(name, **ends | options)
    else:
        found = validated(Architecture, ends | _stages(shapes) | options, "model setting")
        found = replace(found, name=name_of(found))
    return found, _assumptions(found, {*options, *(["plain"] if name else [])})


class _Shapes:
    def __init__(self, tensors: Mapping[str, Tensor], source: str) -> None:
        self.tensors = tensors
        self.source = source

    def __contains__(self, name: str) -> bool:
        return name in self.tensors

    def of(self, name: str) -> tuple[int, ...]:
        if name not in self.tensors:
            some = ", ".join(list(self.tensors)[:3])
            raise UserError(
                f"{self.source} is not a whole ResNet: the tensor {name} is missing. It has {some}, ..."
            )
        shape = tuple(self.tensors[name].shape)
        if len(shape) != 4 or 0 in shape:
            raise UserError(f"In {self.source}, {name} has the wrong shape for a ResNet: {list(shape)}.")
        return shape

    def usual(self, pattern: str, axis: int, first: str) -> int:
        """The size that most tensors like `pattern` have, so that a single odd one is the one blamed."""
        alike = [t.shape[axis] for n, t in self.tensors.items() if t.ndim > axis and re.fullmatch(pattern, n)]
        return Counter(alike).most_common(1)[0][0] if alike else self.of(first)[axis]


def _stem(shapes: _Shapes) -> dict[str, Any]:
    if "conv1.0.weight" in shapes:
        width, channels = shapes.of("conv1.6.weight")[0], shapes.of("conv1.0.weight")[1]
        return {"stem": "deep", "stem_width": width, "in_channels": channels}
    width, channels, size, _ = shapes.of("conv1.weight")
    width = shapes.usual(r"(conv1|bn1)\.\w+", 0, "conv1.weight")
    return {"stem": "small" if size == 3 else "imagenet", "stem_width": width, "in_channels": channels}


def _stages(shapes: _Shapes) -> dict[str, Any]:
    shapes.of("layer1.0.conv1.weight")
    blocks = {found.groups() for name in shapes.tensors if (found := re.match(r"layer(\d)\.(\d+)\.", name))}
    counts = Counter(int(stage) for stage, _ in blocks)
    layers = [counts[stage] or 1 for stage in range(1, max(counts) + 1)]
    bottleneck = "layer1.0.conv3.weight" in shapes or "layer1.0.bn3.weight" in shapes
    preact = "last.0.weight" in shapes
    last = 3 if bottleneck else 2
    ends = f"conv{last}" if preact else f"(conv|bn){last}"
    widths = [
        shapes.usual(rf"layer{stage}\.\d+\.{ends}\.\w+", 0, f"layer{stage}.0.conv{last}.weight")
        // (4 if bottleneck else 1)
        for stage in range(1, len(layers) + 1)
    ]
    fields: dict[str, Any] = {"layers": layers, "widths": widths, "shortcut": _shortcut(shapes)}
    if preact:
        return fields | {"block": "preact-bottleneck" if bottleneck else "preact", "stride_first": bottleneck}
    if not bottleneck:
        return fields
    inner, per_group = (
        shapes.usual(r"layer1\.\d+\.conv2\.weight", a, "layer1.0.conv2.weight") for a in (0, 1)
    )
    group_width = per_group * 64 // max(widths[0], 1)
    return fields | {"block": "bottleneck", "groups": inner // max(per_group, 1), "group_width": group_width}


def _shortcut(shapes: _Shapes) -> str:
    projections = [name for name, t in shapes.tensors.items() if ".downsample." in name and t.ndim == 4]
    if not projections:
        return "A"
    if all(name.endswith(".downsample.1.weight") for name in projections):
        return "D"
    blocks = sum(name.endswith(".conv1.weight") for name in shapes.tensors)
    keeps_shape = [
        name for name in projections if name.startswith("layer1.") and len({*shapes.of(name)[:2]}) == 1
    ]
    later = [name for name in projections if not re.match(r"layer\d\.0\.", name)]
    return "C" if len(projections) == blocks and (keeps_shape or later) else "B"


def _assumptions(found: Architecture, stated: set[str]) -> list[str]:
    fields = asdict(found)
    doubts = {
        "stride_first": (
            "bottleneck" in found.block,
            "bottlenecks stride in the first 1x1 layer (v1); if in the 3x3, add --set stride_first=false"
            if fields["stride_first"]
            else "bottlenecks stride in the 3x3 layer (v1.5), as in torchvision and timm; "
            "for the paper's v1, add --set stride_first=true",
        ),
        "shortcut": (
            found.shortcut == "A" and not found.plain,
            "shortcuts take every second pixel and pad half of the new channels on each side (option A)",
        ),
        "stem": (found.stem == "small", "the 3x3 stem has stride 1 and no pool after it"),
    }
    return [text for field, (applies, text) in doubts.items() if applies and field not in stated]
