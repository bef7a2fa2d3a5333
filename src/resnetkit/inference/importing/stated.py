"""What a checkpoint states beside its weights: its kind, its classes, and how pictures are prepared."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from resnetkit.inference.importing.checkpoints import Checkpoint
from resnetkit.support.errors import UserError

_ABOUT_CLASSES = re.compile(r"class(?!ifier)|label|vocab|categor|target|(^|\.)names$", re.IGNORECASE)
_ANTI_ALIASED = re.compile("resnet(blur|aa)")
_SIZE = re.compile(r"(^|\.)((img|image|input|crop|val_crop)_?size|imgsz)$", re.IGNORECASE)
_SIDES = range(16, 1025)
_PLACEHOLDER = re.compile(r"LABEL_\d+")  # Transformers'


def class_names(checkpoint: Checkpoint, path: Path, count: int) -> tuple[tuple[str, ...], str] | None:
    """`count` names in the order of the outputs, and where in the file or a config.json beside it they were.

    A table of names and numbers comes before a list, whose order may be only that of a report.
    """
    beside = {}
    with suppress(OSError, ValueError, AttributeError):
        config = json.loads(path.with_name("config.json").read_bytes())
        beside = {f"{key} in config.json": config.get(key) for key in ("id2label", "label_names")}
    for collections in (checkpoint.collections, beside):
        for key, value in sorted(collections.items(), key=lambda item: not isinstance(item[1], dict)):
            if _ABOUT_CLASSES.search(key) and (names := _in_order(value, count)):
                return names, key
    return None


def _in_order(value: Any, count: int) -> tuple[str, ...] | None:
    if not isinstance(value, list | dict) or len(value) != count:
        return None
    pairs = list(value.items() if isinstance(value, dict) else enumerate(value))
    if not all(type(part) in (str, int) for pair in pairs for part in pair):
        return None
    if isinstance(value, dict) and all(isinstance(number, int) for _, number in pairs):
        pairs = [(number, name) for name, number in pairs]
    elif not all(isinstance(name, str) for _, name in pairs):
        return None  # counts or weights of the classes
    names = {str(number): str(name) for number, name in pairs}
    if set(names) != set(map(str, range(count))) or all(map(_PLACEHOLDER.fullmatch, names.values())):
        return None
    return tuple(names[str(number)] for number in range(count))


def refuse_look_alikes(checkpoint: Checkpoint, path: Path) -> None:
    """timm's anti-aliased ResNets have the very tensors of its plain ones. Its script saves their name."""
    top = checkpoint.collections.get("")
    if isinstance(top, dict) and isinstance(name := top.get("arch"), str) and _ANTI_ALIASED.match(name):
        raise UserError(f"{path} is a {name}, which is not among resnetkit's ResNets.")


def statistics(checkpoint: Checkpoint) -> tuple[dict[str, list[float]], str] | None:
    """A `mean` and a `std` side by side, for pixels of 0 to 1, and the name of the first."""
    tensors = {name: t.flatten().tolist() for name, t in checkpoint.tensors.items() if t.numel() == 3}
    values: Mapping[str, Any] = checkpoint.collections | tensors
    for name in values:
        if name.endswith("mean") and not name.endswith("running_mean"):
            mean, std = values[name], values.get(f"{name.removesuffix('mean')}std", [])
            if _are_fractions(mean) and _are_fractions(std) and min(std) > 0:
                return {"mean": mean, "std": std}, name
    return None


def geometry(checkpoint: Checkpoint) -> dict[str, Any]:
    """The size and fit of torchvision's transforms, or a size among the arguments, unless they disagree."""

    def sizes(kind: str) -> set[tuple[int, ...]]:
        modules = (module for module in checkpoint.modules.values() if module.kind == kind)
        return {_sides(module.settings.get("size")) for module in modules} - {()}

    values: Mapping[str, Any] = checkpoint.collections | checkpoint.numbers
    # `input_size` may be the head's, and timm's `pretrained_cfg` describes the weights before fine-tuning.
    features = [tensor.shape[1] for tensor in checkpoint.tensors.values() if tensor.ndim == 2]
    named = {
        (_sides(value) * 2)[:2]
        for name, value in values.items()
        if _SIZE.search(name) and "_cfg." not in name and not ("input" in name and value in features)
    } - {()}
    match [*sizes("Resize")], [*sizes("CenterCrop")], [*named]:
        case [(height, width)], [], _:
            return {"size": (height, width), "fit": "stretch", "crop_fraction": 1.0}
        case [(side,)], [crop], _ if max(crop) <= side:
            return {"size": (crop * 2)[:2], "fit": "crop", "crop_fraction": min(crop) / side}
        case (_, [size], _) | (_, [], [size]):
            return {"size": (size * 2)[:2]}
    return {}


def _sides(size: Any) -> tuple[int, ...]:
    """One side, or a height and a width, also after a number of channels. Empty for anything else."""
    sides = list(size) if isinstance(size, list | tuple) else [size]
    sides = sides[1:] if len(sides) == 3 else sides
    return tuple(sides) if len(sides) <= 2 and all(type(n) is int and n in _SIDES for n in sides) else ()


def _are_fractions(values: Any) -> bool:
    is_per_channel = isinstance(values, list) and len(values) in (1, 3)
    return is_per_channel and all(isinstance(value, int | float) and 0 <= value <= 1 for value in values)
