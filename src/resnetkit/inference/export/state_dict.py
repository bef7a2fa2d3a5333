"""Weights as a state dict that torchvision's models load strictly."""

import io
from dataclasses import asdict
from pathlib import Path

import torch

from resnetkit.inference.classifier import Classifier
from resnetkit.inference.weights import for_colour
from resnetkit.models import Block, architecture
from resnetkit.models.describing import Changed, described
from resnetkit.support.errors import UserError
from resnetkit.support.files import atomic

TORCHVISION_NAMES = (
    *("resnet18", "resnet34", "resnet50", "resnet101", "resnet152"),
    *("resnext50_32x4d", "resnext101_32x8d", "resnext101_64x4d", "wide_resnet50_2", "wide_resnet101_2"),
)
_FREE_FIELDS = ("name", "num_classes", "init", "zero_init_residual", "stochastic_depth")


def write_state_dict(classifier: Classifier, path: Path) -> str:
    """Write the weights, and give the name of the torchvision model that computes the same with them."""
    name = _torchvision_name(classifier)
    tensors = {key: tensor.cpu().contiguous() for key, tensor in classifier.network.state_dict().items()}
    if classifier.preprocessing.channels == 1:
        tensors["conv1.weight"] = for_colour(tensors["conv1.weight"])
    content = io.BytesIO()  # through memory, so that a full disk is an OSError
    torch.save(tensors, content)
    with atomic(path) as partial:
        partial.write_bytes(content.getbuffer())
    return name


def _torchvision_name(classifier: Classifier) -> str:
    advice = "Export it as .onnx instead."
    if classifier.architecture is None:
        raise UserError(f"torchvision has no model like your own module. {advice}")
    try:
        ours = asdict(described(classifier.network, classifier.architecture))
    except Changed as error:
        raise UserError(f"torchvision has no model like this one: {error}. {advice}") from error
    if ours["in_channels"] == 1:
        ours["in_channels"] = 3
    if any(isinstance(module, Block) and module.deleted for module in classifier.network.modules()):
        raise UserError(f"torchvision has no model with a deleted block. {advice}")

    def differences(name: str) -> list[str]:
        theirs = asdict(architecture(name))
        return [f"{key}={ours[key]}" for key in ours if key not in _FREE_FIELDS and ours[key] != theirs[key]]

    if ours["head_width"] or ours["head_covariance"]:
        advice = "Export it as .onnx, or fine-tune with --set head_covariance=0."
    nearest = min(TORCHVISION_NAMES, key=lambda name: len(differences(name)))
    if different := differences(nearest):
        raise UserError(
            f"torchvision has no model like this {ours['name']} ({', '.join(different)}). {advice}"
        )
    return nearest
