"""timm's and Transformers' ResNets from the Hugging Face hub, each with its own preprocessing."""

import json
import re
from typing import Any

from resnetkit.data import Preprocessing
from resnetkit.data.hub import HubError, Repository
from resnetkit.data.matching import IMAGENET_CLASSES, numbered
from resnetkit.inference.classifier import Classifier
from resnetkit.inference.importing.checkpoints import read_checkpoint
from resnetkit.inference.importing.finding import find_network
from resnetkit.models import architecture
from resnetkit.support.errors import UserError
from resnetkit.support.progress import SILENT, Progress
from resnetkit.support.validation import validated

# ImageNet weights for the variants of `models.variants.TABLE`.
REPOSITORIES = {
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet34": "timm/resnet34.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "resnet101": "timm/resnet101.a1_in1k",
    "resnet152": "timm/resnet152.a1_in1k",
    "resnet18d": "timm/resnet18d.ra2_in1k",
    "resnet34d": "timm/resnet34d.ra2_in1k",
    "resnet50d": "timm/resnet50d.ra2_in1k",
    "resnet101d": "timm/resnet101d.ra2_in1k",
    "resnet152d": "timm/resnet152d.ra2_in1k",
    "resnext50-32x4d": "timm/resnext50_32x4d.a1_in1k",
    "resnext101-32x8d": "timm/resnext101_32x8d.tv2_in1k",
    "resnext101-64x4d": "timm/resnext101_64x4d.c1_in1k",
    "wide-resnet50-2": "timm/wide_resnet50_2.racm_in1k",
    "wide-resnet101-2": "timm/wide_resnet101_2.tv2_in1k",
}
_NAMES_REPOSITORY = "microsoft/resnet-50"  # timm's repositories lack the class names; the order is the same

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


def repository_of(name: str) -> str:
    """`OWNER/NAME` on the hub, for `hf:OWNER/NAME` or the name of a variant."""
    if name.startswith("hf:"):
        return name.removeprefix("hf:")
    variant = architecture(name).name
    if variant not in REPOSITORIES:
        raise UserError(f"{variant} has no pretrained weights. These have: {', '.join(REPOSITORIES)}.")
    return REPOSITORIES[variant]


def from_hub(name: str, progress: Progress = SILENT, *, class_names: bool = True) -> Classifier:
    """The published classifier. Once its files are in the hub's cache, the network is not touched."""
    repository = repository_of(name)
    source = Repository(repository, "model", progress)
    try:
        config = _json(source, "config.json")
        if "architecture" in config:
            options, preprocessing, classes = _timm(repository, config)
        else:
            options, preprocessing, classes = _transformers(source, config)
        weights = source.file("model.safetensors", "pytorch_model.bin")
    except HubError as error:
        advice = "Or bring the weights by hand, convert them with `resnet import`, and give that file."
        raise HubError(f"{error}\n{advice}") from error
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{repository} has a configuration that cannot be understood ({error!r}).") from error
    network, found, *_ = find_network(read_checkpoint(weights), repository, options=options)
    if len(classes) != found.num_classes:
        is_imagenet = class_names and found.num_classes == IMAGENET_CLASSES
        classes = imagenet_classes(progress) if is_imagenet else numbered(found.num_classes)
    return Classifier(network, found, classes, preprocessing)


def imagenet_classes(progress: Progress = SILENT) -> tuple[str, ...]:
    """ImageNet's class names, or with a note their numbers if the names cannot be fetched."""
    try:
        return _labels(_json(Repository(_NAMES_REPOSITORY, "model", progress), "config.json"))
    except HubError:
        progress.note(
            f"Classes are shown by number: their names, in hf:{_NAMES_REPOSITORY}, cannot be fetched."
        )
        return numbered(IMAGENET_CLASSES)


Reading = tuple[dict[str, Any], Preprocessing, tuple[str, ...]]  # model options, preprocessing, classes


def _timm(repository: str, config: dict[str, Any]) -> Reading:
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
    return {}, _preprocessing(repository, fields, settings["mean"], settings["std"]), classes


def _transformers(source: Repository, config: dict[str, Any]) -> Reading:
    repository = source.name
    if (kind := config.get("model_type", "model of unknown kind")) != "resnet":
        raise UserError(f"{repository} is a {kind}, not a ResNet.")
    if config.get("hidden_act", "relu") != "relu" or config.get("downsample_in_first_stage"):
        raise UserError(f"{repository} has another activation or first stage than resnetkit's ResNets.")
    settings = _json(source, "preprocessor_config.json")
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
    is_first = config.get("downsample_in_bottleneck") and config.get("layer_type") != "basic"
    options = {"stride_first": bool(is_first)}
    return options, _preprocessing(repository, fields, mean, std), _labels(config)


def _preprocessing(
    repository: str, fields: dict[str, Any], mean: list[float], std: list[float]
) -> Preprocessing:
    statistics = {"mean": (mean * 3)[:3], "std": (std * 3)[:3]}  # a greyscale model has one of each
    return validated(Preprocessing, fields | statistics, f"preprocessing of {repository}:")


def _labels(config: dict[str, Any]) -> tuple[str, ...]:
    names = config.get("id2label") or {}
    return tuple(str(names[str(index)]) for index in range(len(names)))


def _json(repository: Repository, name: str) -> dict[str, Any]:
    return json.loads(repository.file(name).read_bytes())
