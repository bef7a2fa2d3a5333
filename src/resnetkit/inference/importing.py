"""Turns a checkpoint from elsewhere into a classifier, and says what the tensors could not tell."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from torch import Tensor

from resnetkit.data.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing
from resnetkit.data.sources.named import CIFAR10
from resnetkit.inference.checkpoints import read_checkpoint
from resnetkit.inference.classifier import Classifier
from resnetkit.inference.pretrained import IMAGENET_CLASSES, imagenet_classes, numbered
from resnetkit.inference.recognition import recognise, with_rgb_input
from resnetkit.inference.weights import network_with, require_finite
from resnetkit.models import Architecture
from resnetkit.support.errors import UserError, unknown
from resnetkit.support.progress import SILENT, Progress
from resnetkit.support.validation import validated

IMAGENET_STATISTICS = {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}
TUTORIAL_STATISTICS = {"mean": (0.5, 0.5, 0.5), "std": (0.5, 0.5, 0.5)}


def from_checkpoint(
    path: Path,
    model: str | None = None,
    classes: Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: Progress = SILENT,
) -> tuple[Classifier, list[str]]:
    """The classifier, and each assumption. `settings` are fields of its architecture or preprocessing."""
    of_model, of_pictures = _divide(settings or {})
    checkpoint = read_checkpoint(path)
    try:
        require_finite(checkpoint.tensors, str(path))
        tensors, about_colour = with_rgb_input(checkpoint.tensors)
        architecture, about_model = recognise(tensors, str(path), model, **of_model)
        network = network_with(architecture, tensors, str(path))
    except UserError as error:
        raise UserError(checkpoint.respelled(str(error))) from error

    tutorial = _is_the_tutorials(architecture, tensors)
    small = tutorial or architecture.image_size == 32
    preprocessing, about_pictures = _preprocessing(of_pictures, small, tutorial)
    names, about_classes = _classes(classes, architecture.num_classes, small, progress)
    classifier = Classifier(network, architecture, names, preprocessing)
    return classifier, [*checkpoint.choices, *about_model, *about_colour, *about_pictures, *about_classes]


def _divide(settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    names = [[field.name for field in fields(kind)] for kind in (Architecture, Preprocessing)]
    for key in settings:
        if not any(key in group for group in names):
            raise unknown("setting", key, [*names[0], *names[1]], "docs/models.md lists them.")
    return [{key: value for key, value in settings.items() if key in group} for group in names]


def _is_the_tutorials(architecture: Architecture, tensors: Mapping[str, Tensor]) -> bool:
    """Whether an ImageNet-shaped network was trained on 32-pixel images from PyTorch's default weights.

    Its last map is then one pixel, so the outer taps of the last filters only ever meet padding and keep
    their starting values, which fill a known range. He's initialisation and training on photos both leave it.
    """
    filters = tensors.get("layer4.1.conv2.weight")
    if filters is None or (architecture.stem, architecture.block) != ("imagenet", "basic"):
        return False
    bound = filters[0].numel() ** -0.5
    return 0.5 * bound < float(filters[:, :, 0, 0].abs().max()) <= 1.001 * bound


def _preprocessing(given: dict[str, Any], small: bool, tutorial: bool) -> tuple[Preprocessing, list[str]]:
    geometry = {"size": (32, 32)} if small else {"size": (224, 224), "fit": "crop", "crop_fraction": 0.875}
    if given.get("fit") == "stretch":
        geometry.pop("crop_fraction", None)
    if isinstance(given.get("size"), int):
        given = given | {"size": (given["size"],) * 2}
    statistics = TUTORIAL_STATISTICS if tutorial else IMAGENET_STATISTICS
    made = validated(Preprocessing, {"interpolation": "bilinear", **geometry, **statistics, **given})

    assumed = []
    if "size" not in given or ("fit" not in given and made.fit == "crop"):
        size = f"{made.size[1]}x{made.size[0]} pixels"
        how = (
            f"cut to the central {made.crop_fraction:.1%} and resized"
            if made.fit == "crop"
            else "resized whole"
        )
        assumed.append(f"pictures are {how} to {size}, {made.interpolation} (--set size, fit, interpolation)")
    whose = "the tutorial's" if tutorial else "ImageNet's"
    for key in statistics:
        if key not in given:
            assumed.append(f"the {key} is {whose}, {','.join(map(str, asdict(made)[key]))} (--{key})")
    return made, assumed


def _classes(
    given: Sequence[str] | None, count: int, small: bool, progress: Progress
) -> tuple[tuple[str, ...], list[str]]:
    if given is not None:
        if len(given) != count:
            raise UserError(f"The checkpoint has {count} classes, and {len(given)} names were given.")
        return tuple(given), []
    if small and count == len(CIFAR10):
        return CIFAR10, ["the classes are CIFAR-10's (--classes)"]
    if not small and count == IMAGENET_CLASSES:
        return imagenet_classes(progress), ["the classes are ImageNet's (--classes)"]
    return numbered(count), [f"the classes are called 0 to {count - 1} (--classes)"]
