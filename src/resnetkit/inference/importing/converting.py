"""Turns a checkpoint from elsewhere into a classifier, and says what the tensors could not tell."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from resnetkit.data.images.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing
from resnetkit.data.matching import IMAGENET_CLASSES, numbered
from resnetkit.data.sources.named import CIFAR10
from resnetkit.inference.classifier import Classifier
from resnetkit.inference.importing import stated
from resnetkit.inference.importing.checkpoints import Checkpoint, read_checkpoint
from resnetkit.inference.importing.configs import configured_beside
from resnetkit.inference.importing.finding import find_network
from resnetkit.inference.importing.pretrained import imagenet_classes
from resnetkit.models import Architecture
from resnetkit.support.errors import UserError, unknown
from resnetkit.support.progress import SILENT, Progress
from resnetkit.support.text import some
from resnetkit.support.validation import validated
from resnetkit.tasks import SingleLabel, task_named

IMAGENET_STATISTICS = {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}
GREY_STATISTICS = {"mean": 0.449, "std": 0.226}  # ImageNet's, averaged over the channels
TUTORIAL_STATISTICS = {"mean": 0.5, "std": 0.5}
SMALL: dict[str, Any] = {"size": (32, 32)}
CROPPED: dict[str, Any] = {"size": (224, 224), "fit": "crop", "crop_fraction": 0.875}


@dataclass(frozen=True)
class Hints:
    """What settles a file that can be read in two ways."""

    skip: str | int | tuple[str | int, ...] = ()  # the names of what is no part of the network
    head_relu: bool | None = None  # whether a ReLU lies between the head's linear layers
    task: str = "single-label"  # what the outputs mean


def from_checkpoint(
    path: Path,
    model: str | None = None,
    classes: Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: Progress = SILENT,
) -> tuple[Classifier, list[str]]:
    """The classifier, and each assumption.

    `settings` are fields of its architecture, of its preprocessing or of `Hints`.
    """
    of_model, of_pictures, of_hints = _divide(settings or {})
    hints = validated(Hints, of_hints, "setting")
    skip = str(hints.skip).split(",") if isinstance(hints.skip, str | int) else hints.skip
    task = task_named(hints.task)
    checkpoint, beside = read_checkpoint(path), configured_beside(path)
    stated.refuse_look_alikes(checkpoint, path)
    options, softmax = beside.options | of_model, task is SingleLabel
    found = find_network(checkpoint, str(path), model, options, [*map(str, skip)], hints.head_relu, softmax)

    architecture = found.architecture
    tutorial = _is_the_tutorials(architecture, found.network.state_dict())
    small = tutorial or architecture.image_size == 32
    if beside.preprocessing:
        geometry = asdict(beside.preprocessing)
        usual = {key: geometry.pop(key) for key in IMAGENET_STATISTICS}, "its configuration's"
    else:
        geometry = (SMALL if small else CROPPED) | stated.geometry(checkpoint)
        usual = _usual_statistics(checkpoint, tutorial, found.is_grey)
    if (channels := architecture.in_channels) != 3 and not of_pictures.keys() >= IMAGENET_STATISTICS.keys():
        raise UserError(f"{path} takes {channels} bands. Give their --mean and --std, on a scale of 0 to 1.")
    preprocessing, about_pictures = _preprocessing(of_pictures, geometry, channels, *usual)
    own = stated.class_names(checkpoint, path, architecture.num_classes)
    if classes is None and own:
        names, about_classes = (
            own[0],
            [f"the classes are those of {own[1]}: {some(list(own[0]), 3)} (--classes)"],
        )
    else:
        names, about_classes = _classes(classes, architecture.num_classes, softmax, small, progress)
    is_stated = classes is not None or own is not None
    classifier = Classifier(
        found.network,
        architecture,
        names,
        preprocessing,
        stated_classes=is_stated,
        task=task.for_outputs(len(names)),
    )
    return classifier, [*found.assumptions, *about_pictures, *about_classes]


def _divide(settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    names = [[field.name for field in fields(kind)] for kind in (Architecture, Preprocessing, Hints)]
    for key in settings:
        if not any(key in group for group in names):
            raise unknown("setting", key, list(chain(*names)), "docs/models.md lists them.")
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


def _usual_statistics(checkpoint: Checkpoint, tutorial: bool, is_grey: bool) -> tuple[dict[str, Any], str]:
    """The mean and deviation if none are given, and whose they are."""
    if own := stated.statistics(checkpoint):
        return own[0], "the file's"
    if tutorial:
        return TUTORIAL_STATISTICS, "the tutorial's"
    return GREY_STATISTICS if is_grey else IMAGENET_STATISTICS, "ImageNet's"


def _preprocessing(
    given: dict[str, Any], geometry: dict[str, Any], channels: int, statistics: Mapping[str, Any], whose: str
) -> tuple[Preprocessing, list[str]]:
    if given.get("fit") == "stretch":
        geometry.pop("crop_fraction", None)
    if isinstance(given.get("size"), int):
        given = given | {"size": (given["size"],) * 2}
    chosen = {"interpolation": "bilinear", **geometry, **statistics, **given}
    for key in statistics:  # one number stands for all channels
        values = np.ravel(chosen[key]).tolist()
        chosen[key] = values * channels if len(values) == 1 else values
        if len(chosen[key]) != channels:
            raise UserError(f"The {key} is one number, or one for each of the {channels} channels.")
    made = validated(Preprocessing, chosen)

    assumed = []
    if "size" not in given or ("fit" not in given and made.fit == "crop"):
        size = f"{made.size[1]}x{made.size[0]} pixels"
        how = (
            f"cut to the central {made.crop_fraction:.1%} and resized"
            if made.fit == "crop"
            else "resized whole"
        )
        assumed.append(f"pictures are {how} to {size}, {made.interpolation} (--set size, fit, interpolation)")
    if channels != 3 and "value_range" not in given:
        assumed.append("the bands have 8 bits (--set value_range=BLACK,WHITE --set deep=true)")
    for key in statistics:
        if key not in given:
            assumed.append(
                f"the {key} is {whose}, {','.join(f'{value:.4g}' for value in asdict(made)[key])} (--{key})"
            )
    return made, assumed


def _classes(
    given: Sequence[str] | None, count: int, softmax: bool, small: bool, progress: Progress
) -> tuple[tuple[str, ...], list[str]]:
    if given is not None:
        given = [f"not {given[0]}", *given] if softmax and (len(given), count) == (1, 2) else given
        if len(given) != count:
            raise UserError(f"The checkpoint has {count} classes, and {len(given)} names were given.")
        return tuple(given), []
    if softmax and small and count == len(CIFAR10):
        return CIFAR10, ["the classes are CIFAR-10's (--classes)"]
    if softmax and not small and count == IMAGENET_CLASSES:
        return imagenet_classes(progress), ["the classes are ImageNet's (--classes)"]
    return numbered(count), [f"the classes are called 0 to {count - 1} (--classes)"]
