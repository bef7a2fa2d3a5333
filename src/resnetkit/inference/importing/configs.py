"""What the configuration files of timm and Transformers say, on the Hub or beside a checkpoint."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from resnetkit.data import Preprocessing
from resnetkit.support.errors import UserError
from resnetkit.support.validation import validated

WEIGHTS = ("model.safetensors", "pytorch_model.bin")
# Other timm ResNets (blur pooling, for one) can have these very tensors and compute something else.
_TIMM_RESNET = re.compile(r"(wide_)?resnex?t\d+[bcds]?(_\d+x\d+d|_2)?")
_TIMM_HARMLESS = {
    "num_classes",
    "in_chans",
    "zero_init_last",
    "drop_rate",
    "drop_path_rate",
    "drop_block_rate",
}
# Weights that were trained on smaller crops, to save time, are meant to be used at their test size.
# The others' test sizes are larger still, and buy about one point with 1.6 times the work.
_USUAL_SIDE = 224
_PILLOW_FILTERS = {2: "bilinear", 3: "bicubic"}


class Configured(NamedTuple):
    options: dict[str, Any]  # of the architecture
    preprocessing: Preprocessing | None  # None without a file that has it
    classes: tuple[str, ...]


def configured(repository: str, read: Callable[[str], dict[str, Any]]) -> Configured:
    """`read` gives the content of a JSON file by its name."""
    try:
        config = read("config.json")
        return (
            _timm(repository, config) if "architecture" in config else _transformers(repository, config, read)
        )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{repository} has a configuration that cannot be understood ({error!r}).") from error


def weights_in(path: Path) -> Path:
    """`path`, unless it is a folder that `save_pretrained` or timm wrote."""
    if not path.is_dir():
        return path
    if weights := next((path / name for name in WEIGHTS if (path / name).is_file()), None):
        return weights
    raise UserError(f"{path} is a folder without {' or '.join(WEIGHTS)}. Give the checkpoint's file.")


def configured_beside(weights: Path) -> Configured:
    """For a folder that `save_pretrained` or timm wrote. Any other `config.json` is a script's own."""

    def read(name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(weights.with_name(name).read_bytes()))
        except OSError, ValueError, TypeError:
            return {}

    config = read("config.json") if weights.name in WEIGHTS else {}
    is_theirs = config.get("model_type") == "resnet" or {"architecture", "pretrained_cfg"} <= config.keys()
    return configured(str(weights.parent), read) if is_theirs else Configured({}, None, ())


def _timm(repository: str, config: dict[str, Any]) -> Configured:
    if not _TIMM_RESNET.fullmatch(config["architecture"]):
        raise UserError(
            f"{repository} is a {config['architecture']}, which is not among resnetkit's ResNets."
        )
    arguments = {"global_pool": config.get("global_pool", "avg"), **config.get("model_args", {})}
    changed = {key for key, value in arguments.items() if (key, value) != ("global_pool", "avg")}
    if changed := changed - _TIMM_HARMLESS:
        raise UserError(f"{repository} changes {', '.join(sorted(changed))}, which resnetkit cannot follow.")
    settings = config.get("pretrained_cfg", config)
    if (mode := settings.get("crop_mode", "center")) != "center":
        raise UserError(f"{repository} crops in mode {mode!r}, and resnetkit only knows 'center'.")
    size, crop = settings["input_size"][1:], settings["crop_pct"]
    if min(size) < _USUAL_SIDE and settings.get("test_input_size"):
        size, crop = settings["test_input_size"][1:], settings.get("test_crop_pct") or crop
    fields = {
        "size": size,
        "fit": "crop",
        "crop_fraction": crop,
        "interpolation": settings["interpolation"],
    }
    names = config.get("label_names") or ()
    descriptions = config.get("label_descriptions") or {}
    classes = tuple(str(descriptions.get(name, name)) for name in names)
    return Configured({}, _preprocessing(repository, fields, settings["mean"], settings["std"]), classes)


def _transformers(
    repository: str, config: dict[str, Any], read: Callable[[str], dict[str, Any]]
) -> Configured:
    if (kind := config.get("model_type", "model of unknown kind")) != "resnet":
        raise UserError(f"{repository} is a {kind}, not a ResNet.")
    if config.get("hidden_act", "relu") != "relu" or config.get("downsample_in_first_stage"):
        raise UserError(f"{repository} has another activation or first stage than resnetkit's ResNets.")
    is_first = config.get("downsample_in_bottleneck") and config.get("layer_type") != "basic"
    options = {"stride_first": bool(is_first)}
    if not (settings := read("preprocessor_config.json")):
        return Configured(options, None, labels_in(config))
    size = settings["size"]
    side = size if isinstance(size, int) else size.get("shortest_edge")
    fields = {
        "size": (side, side) if side else (size["height"], size["width"]),
        "interpolation": _PILLOW_FILTERS[settings.get("resample", 3)],
    }
    if side and side < 384:  # from that size on, its image processor stretches the picture
        fields |= {"fit": "crop", "crop_fraction": settings.get("crop_pct", 0.875), "crop_rounding": "down"}
    mean, std = (
        (settings["image_mean"], settings["image_std"])
        if settings.get("do_normalize", True)
        else ([0.0], [1.0])
    )
    return Configured(options, _preprocessing(repository, fields, mean, std), labels_in(config))


def _preprocessing(
    repository: str, fields: dict[str, Any], mean: list[float], std: list[float]
) -> Preprocessing:
    statistics = {"mean": (mean * 3)[:3], "std": (std * 3)[:3]}  # a greyscale model has one of each
    return validated(Preprocessing, fields | statistics, f"preprocessing of {repository}:")


def labels_in(config: dict[str, Any]) -> tuple[str, ...]:
    names = config.get("id2label") or {}
    return tuple(str(names[str(index)]) for index in range(len(names)))
