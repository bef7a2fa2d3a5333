"""The model that fine-tuning starts from, and the network that is made of its stages and a new head."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import torch

from resnetkit.data import Dataset, Preprocessing
from resnetkit.data.sources.hub import HubError
from resnetkit.inference import Classifier, load_network
from resnetkit.models import Architecture, Network, adapt_channels
from resnetkit.models.building import assemble
from resnetkit.support.errors import UserError, first_line
from resnetkit.support.progress import Progress
from resnetkit.support.validation import validated

COVARIANCE = 128  # channels: half as many cost several points, and more gain none
HEAD_PARTS = ("covariance.", "fc.")
CHOICES = (
    "start from a model file with --model FILE (`resnet import` makes one from a checkpoint), "
    "or train without pretrained weights with --recipe scratch."
)


def load_start(name: str, progress: Progress) -> Classifier:
    """Never falls back to random weights."""
    try:
        return load_network(name, progress)
    except HubError as error:
        cause = first_line(error)
        raise UserError(f"finetune needs the pretrained weights of {name}. {cause}\nOr {CHOICES}") from error


def preprocessing_from(start: Classifier, dataset: Dataset, size: tuple[int, int]) -> Preprocessing:
    """Whole pictures, even if the starting model took crops, normalised as its layers expect."""
    given = start.preprocessing.with_format(dataset.preprocessing.pixel_format)
    if given.mean_image is not None and given.size != size:
        raise UserError(f"The starting model subtracts a mean image, so it takes only the size {given.size}.")
    if (
        not given.pixel_format.is_plain
    ):  # Measurements lie anywhere in their range, each band in its own place.
        mean, std = dataset.train.statistics()
        return replace(dataset.preprocessing, size=size, mean=mean, std=std)
    statistics: dict[str, Any] = {"mean": given.mean, "std": given.std, "mean_image": given.mean_image}
    return replace(dataset.preprocessing, size=size, **statistics)


def with_new_head(start: Classifier, changes: Mapping[str, Any]) -> Architecture:
    """The starting model's layers, under a linear head."""
    design = start.architecture
    assert design is not None
    width = 0 if design.stem == "whitening" or len(design.widths) < 2 else min(COVARIANCE, design.widths[-2])
    head = {"head_width": 0, "head_bypass": False, "concat_pool": False, "head_covariance": width}
    return validated(Architecture, {**asdict(design), **head, "stochastic_depth": 0.0, **changes})


def new_network(design: Architecture, start: Classifier, device: torch.device) -> Network:
    assert isinstance(start.network, Network)
    network, given = assemble(design), adapt_channels(start.network.state_dict(), design.in_channels)
    weights = network.state_dict()
    network.load_state_dict(weights | {key: given[key] for key in weights if not key.startswith(HEAD_PARTS)})
    for block, original in zip(network.blocks(), start.network.blocks(), strict=True):
        block.deleted = original.deleted
    return network.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
