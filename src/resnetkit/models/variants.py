"""Every variant by name: one description of a network, a table of them, and the families of any depth."""

import re
from dataclasses import asdict, replace
from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic.dataclasses import dataclass

from resnetkit.models.shortcuts import Shortcut
from resnetkit.support.errors import UserError, unknown
from resnetkit.support.validation import STRICT_KEYS, validated

MAX_BLOCKS_PER_STAGE = 1000
Width = Annotated[int, Field(ge=1, le=16384)]
HeadWidth = Annotated[int, Field(ge=0, le=16384)] | Annotated[tuple[Width, ...], Field(min_length=1)]


@dataclass(frozen=True, config=STRICT_KEYS)
class Architecture:
    """All that `build` needs to make a network. The defaults are ResNet-18's."""

    name: str = "resnet18"
    block: Literal["basic", "bottleneck", "preact", "preact-bottleneck"] = "basic"
    layers: tuple[Annotated[int, Field(ge=0, le=MAX_BLOCKS_PER_STAGE)], ...] = (2, 2, 2, 2)
    widths: tuple[Width, ...] = (64, 128, 256, 512)
    stem: Literal["imagenet", "deep", "small", "whitening"] = "imagenet"
    stem_width: Width = 64
    shortcut: Shortcut = "B"
    stride_first: bool = False  # bottlenecks stride in the first 1x1 (v1), not in the 3x3 (v1.5)
    groups: Width = 1
    group_width: Width = 64
    num_classes: Annotated[int, Field(ge=1, le=1_000_000)] = 1000
    in_channels: Width = 3
    plain: bool = False
    batch_norm: bool = True
    init: Literal["he", "default", "identity"] = "he"
    zero_init_residual: bool = False  # each branch starts at zero, so each block starts as its shortcut
    stochastic_depth: Annotated[float, Field(ge=0, lt=1)] = 0.0  # the last block's rate; earlier ones less
    head_width: HeadWidth = 0  # of a hidden layer before `fc`, or of each of several; 0 for none
    concat_pool: bool = False  # the head sees each channel's maximum as well as its mean
    head_bypass: bool = False  # the head sees the last stage's input too
    head_covariance: Annotated[int, Field(ge=0, le=256)] = 0  # and the covariance of so many channels of it
    head_scale: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1.0

    def __post_init__(self) -> None:
        quick = self.stem == "whitening"
        rules = {
            "layers and widths need one value each per stage": 0 < len(self.layers) == len(self.widths),
            "each stage needs at least one block": quick or all(self.layers),
            "groups and group_width are for the bottleneck block": self.block == "bottleneck"
            or (self.groups, self.group_width) == (1, 64),
            "stride_first is for bottleneck blocks": "bottleneck" in self.block or not self.stride_first,
            "head_bypass and head_covariance need two stages, and not the whitening stem": not (
                self.head_bypass or self.head_covariance
            )
            or (len(self.layers) > 1 and not quick),
            "concat_pool is not for the whitening stem": not (quick and self.concat_pool),
            "head_scale is for the whitening stem": quick or self.head_scale == 1,
            "the whitening stem takes basic blocks, and no shortcut, stem_width or head_width": not quick
            or (self.block, self.shortcut, self.stem_width, self.head_width) == ("basic", "B", 64, 0),
            "zero_init_residual and stochastic_depth need shortcuts, which a plain network lacks": not (
                self.plain and (self.zero_init_residual or self.stochastic_depth)
            ),
        }
        for rule, holds in rules.items():
            if not holds:
                raise UserError(f"Model {self.name}: {rule}.")

    @property
    def depth(self) -> int:
        """The number of layers with weights, as the family's paper counts them."""
        in_blocks = sum(self.layers) * (3 if "bottleneck" in self.block else 2)
        if self.stem == "whitening":
            return in_blocks + len(self.layers) + 2
        return in_blocks + (4 if self.name.startswith("wrn") else 2)

    @property
    def image_size(self) -> int:
        """The side of the images that the stem was made for."""
        return 32 if self.stem in ("small", "whitening") else 224


_BOTTLENECK: dict[str, Any] = {"block": "bottleneck"}
_D: dict[str, Any] = {"stem": "deep", "shortcut": "D"}
_CIFAR: dict[str, Any] = {"widths": (16, 32, 64), "stem": "small", "stem_width": 16, "num_classes": 10}

TABLE: dict[str, dict[str, Any]] = {
    "resnet18": {"layers": (2, 2, 2, 2)},
    "resnet34": {"layers": (3, 4, 6, 3)},
    "resnet50": dict(layers=(3, 4, 6, 3), **_BOTTLENECK),
    "resnet101": dict(layers=(3, 4, 23, 3), **_BOTTLENECK),
    "resnet152": dict(layers=(3, 8, 36, 3), **_BOTTLENECK),
    "resnet18d": dict(layers=(2, 2, 2, 2), **_D),
    "resnet34d": dict(layers=(3, 4, 6, 3), **_D),
    "resnet50d": dict(layers=(3, 4, 6, 3), **_BOTTLENECK, **_D),
    "resnet101d": dict(layers=(3, 4, 23, 3), **_BOTTLENECK, **_D),
    "resnet152d": dict(layers=(3, 8, 36, 3), **_BOTTLENECK, **_D),
    "resnext50-32x4d": dict(layers=(3, 4, 6, 3), **_BOTTLENECK, groups=32, group_width=4),
    "resnext101-32x8d": dict(layers=(3, 4, 23, 3), **_BOTTLENECK, groups=32, group_width=8),
    "resnext101-64x4d": dict(layers=(3, 4, 23, 3), **_BOTTLENECK, groups=64, group_width=4),
    "wide-resnet50-2": dict(layers=(3, 4, 6, 3), **_BOTTLENECK, group_width=128),
    "wide-resnet101-2": dict(layers=(3, 4, 23, 3), **_BOTTLENECK, group_width=128),
    "resnet-quick": {
        "layers": (1, 1, 1),
        "widths": (32, 96, 160),
        "stem": "whitening",
        "num_classes": 10,
        "init": "identity",
        "head_scale": 1 / 6,
    },
}

# The well-known members of the families that come in any depth.
_FAMILY_MEMBERS = (
    *(f"resnet{depth}" for depth in (20, 32, 44, 56, 110, 1202)),
    *("resnet50-cifar", "resnet152-cifar", "preact110", "preact164", "preact1001"),
    *("wrn16-8", "wrn28-10", "wrn40-2", "plain18", "plain34", "plain20", "plain56"),
)
NAMES = (*TABLE, *_FAMILY_MEMBERS)


def architecture(name: str, /, **options: Any) -> Architecture:
    """The variant called `name`, with any field changed by `options`."""
    name = name.lower().replace("_", "-")
    row = _row(name)
    if row is None:
        alike = [known for known in NAMES if known.startswith(name)]
        raise unknown("model", name, alike or NAMES, "`resnet models` lists them.")
    return validated(Architecture, {"name": name, **row, **options}, "model setting")


def name_of(wanted: Architecture) -> str:
    """The name of the variant that `wanted` is, apart from its options; "custom" if it has none."""
    depth = replace(wanted, name="").depth
    wide = f"wrn{depth + 2}-{wanted.widths[0] // 16}"
    shape = ("block", "layers", "widths", "groups", "group_width")
    for name in (*TABLE, f"resnet{depth}", f"resnet{depth}-cifar", f"preact{depth}", wide):
        try:
            known = architecture(name)
        except UserError:
            continue
        same_stem = (known.stem == "deep") == (wanted.stem == "deep")
        if same_stem and all(asdict(known)[field] == asdict(wanted)[field] for field in shape):
            return name
    return "custom"


def _row(name: str) -> dict[str, Any] | None:
    if name in TABLE:
        return TABLE[name]
    if name.endswith("-plain"):
        twin = _row(name.removesuffix("-plain"))
        return twin and {**twin, "plain": True}
    if twin := TABLE.get(name.replace("plain", "resnet")):
        return {**twin, "plain": True}
    if match := re.fullmatch(r"(resnet|plain)(\d{1,6})(-cifar)?", name):
        layers = _three_stages(name, int(match[2]), 6, 2)
        return {**_CIFAR, "layers": layers, "shortcut": "A", "plain": match[1] == "plain"}
    if match := re.fullmatch(r"preact(\d{1,6})", name):
        depth = int(match[1])
        if depth % 9 == 2 and (depth >= 164 or depth % 6 != 2):
            layers = _three_stages(name, depth, 9, 2)
            return {**_CIFAR, "layers": layers, "block": "preact-bottleneck", "stride_first": True}
        return {**_CIFAR, "layers": _three_stages(name, depth, 6, 2), "block": "preact", "shortcut": "A"}
    if match := re.fullmatch(r"wrn-?(\d{1,6})-(\d{1,3})", name):
        widths = tuple(width * int(match[2]) for width in _CIFAR["widths"])
        return {
            **_CIFAR,
            "layers": _three_stages(name, int(match[1]), 6, 4),
            "block": "preact",
            "widths": widths,
        }
    return None


def _three_stages(name: str, depth: int, step: int, rest: int) -> tuple[int, int, int]:
    """(n, n, n) for a depth of `step * n + rest`."""
    blocks, left_over = divmod(depth - rest, step)
    if not left_over and 1 <= blocks <= MAX_BLOCKS_PER_STAGE:
        return blocks, blocks, blocks
    depths = {step * min(max(n, 1), MAX_BLOCKS_PER_STAGE) + rest for n in (blocks, blocks + 1)}
    depths |= {d for d in range(depth - 3, depth + 4) if name.replace(str(depth), str(d), 1) in NAMES}
    nearest = [name.replace(str(depth), str(d), 1) for d in sorted(depths, key=lambda d: (abs(d - depth), d))]
    raise UserError(f"Unknown model {name!r}. Did you mean {' or '.join(nearest)}?")
