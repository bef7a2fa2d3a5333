"""The model that fine-tuning starts from, and the network that is made of its stages and a new head."""

from dataclasses import asdict, replace
from typing import Any

import torch

from resnetkit.data import Preprocessing
from resnetkit.data.sources.hub import HubError
from resnetkit.inference import Classifier, load_network
from resnetkit.models import Architecture, Network
from resnetkit.models.building import assemble
from resnetkit.support.errors import UserError
from resnetkit.support.validation import validated
from resnetkit.training.job import Job

HEAD_PARTS = ("covariance.", "fc.")
CHOICES = (
    "start from a model file with --model FILE (`resnet import` makes one from a checkpoint), "
    "or train without pretrained weights with --recipe scratch."
)


def load_start(job: Job) -> Classifier:
    """Never falls back to random weights."""
    try:
        return load_network(job.model, job.progress)
    except HubError as error:
        cause = str(error).partition("\n")[0]
        raise UserError(
            f"finetune needs the pretrained weights of {job.model}. {cause}\nOr {CHOICES}"
        ) from error


def preprocessing_from(job: Job, start: Classifier) -> Preprocessing:
    """Whole pictures, even if the starting model took crops, normalised as its layers expect."""
    given = start.preprocessing
    if given.mean_image is not None and given.size != job.recipe.size:
        raise UserError(f"{job.model} subtracts a mean image, so it takes only the size {given.size}.")
    statistics: dict[str, Any] = {"mean": given.mean, "std": given.std, "mean_image": given.mean_image}
    return replace(job.dataset.preprocessing, size=job.recipe.size, **statistics)


def new_network(job: Job, start: Classifier) -> tuple[Network, Architecture]:
    """The starting model's layers, under a head for the job's classes."""
    assert start.architecture is not None and isinstance(start.network, Network)
    head = {
        "num_classes": len(job.dataset.classes),
        "head_width": 0,
        "head_bypass": False,
        "concat_pool": False,
    }
    design = validated(Architecture, asdict(start.architecture) | head | job.model_options)
    network, given = assemble(design), start.network.state_dict()
    weights = network.state_dict()
    network.load_state_dict(weights | {key: given[key] for key in weights if not key.startswith(HEAD_PARTS)})
    for block, original in zip(network.blocks(), start.network.blocks(), strict=True):
        block.deleted = original.deleted
    return network.to(job.device, memory_format=torch.channels_last).eval(), design  # type: ignore[call-overload]
