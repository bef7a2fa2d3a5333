"""Classifiers and networks by path or by name."""

import os
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import nn

from resnetkit.inference.classifier import Classifier
from resnetkit.inference.importing.pretrained import from_hub
from resnetkit.inference.model_file import FILE_NAME
from resnetkit.inference.weights import fit, network_with
from resnetkit.models import Architecture, Network, adapt_channels, architecture, build
from resnetkit.support.errors import UserError, no_model
from resnetkit.support.progress import SILENT, Progress
from resnetkit.support.shell import quoted
from resnetkit.support.validation import validated

Source = str | os.PathLike[str]
_LOOKS_LIKE_A_NAME = re.compile(r"hf:.*|(wide|res|plain|preact|wrn)[\w-]*", re.IGNORECASE)
_OPTIONS_FOR_WEIGHTS = ("num_classes", "in_channels", "stochastic_depth")


def load(
    source: Source,
    model: nn.Module | None = None,
    device: str | torch.device | None = None,
    progress: Progress = SILENT,
    *,
    class_names: bool = True,
) -> Classifier:
    """The classifier in a run folder or model file, or the pretrained one called `source`.

    If `model` is given, the weights go into it: that is how a module of your own is restored.
    """
    path = Path(source).expanduser()
    file = path / FILE_NAME if path.is_dir() else path
    if file.is_file():
        with progress.task("Loading the model"):
            classifier = Classifier.from_file(file, model)
    elif isinstance(source, str) and _LOOKS_LIKE_A_NAME.fullmatch(source) and not _is_run(path):
        classifier = from_hub(source, progress, class_names=class_names)
        if model is not None:
            model.load_state_dict(fit(model, classifier.network.state_dict(), f"{source} does not fit"))
            classifier = Classifier(model.eval(), None, classifier.classes, classifier.preprocessing)
    elif path.is_dir():
        advice = (
            f" Its training has not finished; to go on, run: resnet resume {quoted(path)}"
            if _is_run(path)
            else ""
        )
        raise UserError(f"The folder {path} holds no {FILE_NAME}.{advice}")
    else:
        raise no_model(source)
    if device is not None:
        classifier.network.to(device)
    classifier.scorer.is_private = model is None
    return classifier


def load_network(source: Source, progress: Progress = SILENT) -> Classifier:
    """`load` for those who will replace the head: ImageNet's class names are not fetched."""
    return load(source, progress=progress, class_names=False)


def create(name: str, pretrained: bool = False, progress: Progress = SILENT, **options: Any) -> Network:
    """The network called `name`, with any field of its `Architecture` changed by `options`.

    A pretrained one (`hf:OWNER/NAME` always is) comes in evaluation mode. It gets a new head if `num_classes`
    differs from its own, and an adapted first layer if `in_channels` does.
    """
    if not pretrained and not name.startswith("hf:"):
        return build(architecture(name, **options))
    published = from_hub(name, progress)
    assert published.architecture is not None
    before = asdict(published.architecture)
    wanted = validated(Architecture, before | options, "model setting")
    changed = [key for key, value in asdict(wanted).items() if value != before[key]]
    if refused := [key for key in changed if key not in _OPTIONS_FOR_WEIGHTS]:
        raise UserError(f"Pretrained weights do not fit a change of {', '.join(refused)}.")

    tensors = dict(published.network.state_dict())
    if "num_classes" in changed:
        tensors |= nn.Linear(tensors["fc.weight"].shape[1], wanted.num_classes).state_dict(prefix="fc.")
    return network_with(wanted, adapt_channels(tensors, wanted.in_channels), name)


def _is_run(path: Path) -> bool:
    return (path / "config.toml").is_file()
