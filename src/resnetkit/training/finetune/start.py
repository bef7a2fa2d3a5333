"""The model that fine-tuning starts from, and the network that is made of its stages and a new head."""

from dataclasses import asdict, replace
from typing import Any

import torch

from resnetkit.data import Preprocessing
from resnetkit.data.hub import HubError
from resnetkit.inference import Classifier, load_network
from resnetkit.models import Architecture, Network
from resnetkit.models.building import assemble
from resnetkit.support.errors import UserError
from resnetkit.support.validation import validated
from resnetkit.training.job import Job

HEAD_PARTS = ("hidden.", "fc.")
CHOICES = (
    "start from a model file with --model FILE (`resnet import` makes one from a checkpoint), "
    "or train without pretrained weights with --recipe scratch."
)


def load_start(job: Job) -> Classifier:
    """Never falls back to random weights."""
    try:
        start = load_network(job.model, job.progress)
    except HubError as error:
        cause = str(error).partition("\n")[0]
        raise UserError(
            f"finetune needs the pretrained weights of {job.model}. {cause}\nOr {CHOICES}"
        ) from error
    start.network.to(job.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return start


def preprocessing_from(job: Job, start: Classifier) -> Preprocessing:
    """Whole pictures, even if the starting model took crops, normalised as its layers expect."""
    given = start.preprocessing
    if given.mean_image is not None and given.size != job.recipe.size:
        raise UserError(f"{job.model} subtracts a mean image, so it takes only the size {given.size}.")
    statistics: dict[str, Any] = {"mean": given.mean, "std": given.std, "mean_image": given.mean_image}
    return replace(job.dataset.preprocessing, size=job.recipe.size, **statistics)


def possible_stages(design: Architecture) -> range:
    """How many stages a network can be cut to. Some end in layers that belong to their last stage."""
    can_cut = design.stem != "whitening" and not design.block.startswith("preact")
    return range(1 if can_cut else len(design.layers), len(design.layers) + 1)


def has_specific_stage(design: Architecture) -> bool:
    """Whether the last stage may be too specific to its old classes. A model that was cut has lost it."""
    return len(possible_stages(design)) > 3


def redesign(job: Job, design: Architecture, stages: int) -> Architecture:
    """`design` with that many stages and a head for the job's classes. A linear one keeps the usual shape."""
    if stages not in (possible := possible_stages(design)):
        raise UserError(f"{job.model} can keep {' or '.join(map(str, possible))} stages, not {stages}.")
    changes = {"layers": design.layers[:stages], "widths": design.widths[:stages], **job.model_options}
    changes["concat_pool"] = False
    changes["head_bypass"] = (
        has_specific_stage(design) and stages == possible[-1] and changes["head_width"] > 0
    )
    if design.stem == "whitening":  # it has no place for a hidden layer
        changes["head_width"] = 0
    return validated(Architecture, asdict(design) | changes | {"num_classes": len(job.dataset.classes)})


def network_from(start: Classifier, design: Architecture, device: torch.device) -> Network:
    network = assemble(design)
    restore_layers(network, start)
    return network.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]


def restore_layers(network: Network, start: Classifier) -> None:
    """Give everything below the head the starting model's weights and statistics."""
    given = start.network.state_dict()
    weights = network.state_dict()
    network.load_state_dict(weights | {key: given[key] for key in weights if not key.startswith(HEAD_PARTS)})
    assert isinstance(start.network, Network)
    for block, original in zip(network.blocks(), start.network.blocks(), strict=False):  # stages may be cut
        block.deleted = original.deleted
