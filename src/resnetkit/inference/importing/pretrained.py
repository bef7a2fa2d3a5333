"""timm's and Transformers' ResNets from the Hugging Face hub, each with its own preprocessing."""

import json
from functools import partial
from typing import Any

from resnetkit.data.matching import IMAGENET_CLASSES, numbered
from resnetkit.data.sources.hub import HubError, Repository
from resnetkit.inference.classifier import Classifier
from resnetkit.inference.importing.checkpoints import read_checkpoint
from resnetkit.inference.importing.configs import WEIGHTS, configured, labels_in
from resnetkit.inference.importing.finding import find_network
from resnetkit.models import architecture
from resnetkit.support.errors import UserError
from resnetkit.support.progress import SILENT, Progress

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
        options, preprocessing, classes = configured(repository, partial(_json, source))
        if preprocessing is None:
            raise UserError(f"{repository} has a configuration that does not say how pictures are prepared.")
        weights = source.file(*WEIGHTS)
    except HubError as error:
        advice = "Or bring the weights by hand, convert them with `resnet import`, and give that file."
        raise HubError(f"{error}\n{advice}") from error
    network, found, *_ = find_network(read_checkpoint(weights), repository, options=options)
    if len(classes) != found.num_classes:
        is_imagenet = class_names and found.num_classes == IMAGENET_CLASSES
        classes = imagenet_classes(progress) if is_imagenet else numbered(found.num_classes)
    return Classifier(network, found, classes, preprocessing)


def imagenet_classes(progress: Progress = SILENT) -> tuple[str, ...]:
    """ImageNet's class names, or with a note their numbers if the names cannot be fetched."""
    try:
        return labels_in(_json(Repository(_NAMES_REPOSITORY, "model", progress), "config.json"))
    except HubError:
        progress.note(
            f"Classes are shown by number: their names, in hf:{_NAMES_REPOSITORY}, cannot be fetched."
        )
        return numbered(IMAGENET_CLASSES)


def _json(repository: Repository, name: str) -> dict[str, Any]:
    return json.loads(repository.file(name).read_bytes())
