"""Classifiers and networks, from a path or a name."""

import os
from typing import Any

from torch import nn

from resnetkit.inference import loading
from resnetkit.inference.classifier import Classifier
from resnetkit.models import Network
from resnetkit.support.console import ConsoleProgress
from resnetkit.support.errors import UserError
from resnetkit.support.progress import Progress
from resnetkit.support.threads import keep_torch_to_quota
from resnetkit.training.devices import choose_device

Model = Classifier | loading.Source


def load(
    source: Model, model: nn.Module | None = None, *, device: str = "auto", progress: Progress | None = None
) -> Classifier:
    """The classifier in a run folder or model file, or a pretrained one: "resnet50", "hf:OWNER/NAME".

    To restore a module of your own, pass it as `model`: it gets the weights, and stays on its device.
    So does a classifier that is already loaded. If you name another `device` for one, you get a copy there.
    """
    if not isinstance(source, Classifier | str | os.PathLike):
        raise UserError(
            f"A {type(source).__name__} alone does not name its outputs, or say how to prepare pictures.\n"
            "Give resnetkit.Classifier.from_module(module, classes, size=224), "
            "or resnetkit.load(run, model=module) if resnetkit trained it."
        )
    keep_torch_to_quota()
    progress = progress or ConsoleProgress()
    placed = model is not None or isinstance(source, Classifier)
    place = None if placed and device == "auto" else choose_device(device, progress)
    if isinstance(source, Classifier):
        return source if place is None else source.on(place)
    return loading.load(source, model, place, progress)


def create(
    name: str, pretrained: bool = False, *, progress: Progress | None = None, **options: Any
) -> Network:
    """The network called `name`, an ordinary module, with options such as `num_classes=5` or `stem="small"`.

    A pretrained one comes in evaluation mode, with a new head if `num_classes` is not its own, and with its
    first layer adapted if `in_channels` is not.
    """
    return loading.create(name, pretrained, progress or ConsoleProgress(), **options)
