"""The trained models that a study takes apart: those that were given, saved earlier or newly trained."""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from resnetkit.data import Dataset
from resnetkit.inference import Classifier, load
from resnetkit.inference.evaluation.splits import choose_split, unseen
from resnetkit.models import Network
from resnetkit.models.summary import summarise
from resnetkit.studies.sample import Sample, sample
from resnetkit.studies.settings import DepthSettings
from resnetkit.studies.surgery import residual_network
from resnetkit.studies.zoo import ModelZoo, Twin, saved_network
from resnetkit.support.errors import UserError
from resnetkit.support.progress import Progress
from resnetkit.support.text import counted


@dataclass(frozen=True, eq=False)
class TrainedModel:
    """A trained model that a study takes apart, and the data to try it on."""

    classifier: Classifier
    dataset: Dataset

    @cached_property
    def network(self) -> Network:
        """A copy, in evaluation mode."""
        return deepcopy(residual_network(self.classifier.network)).eval()

    @property
    def name(self) -> str:
        architecture = self.classifier.architecture
        return architecture.name if architecture else type(self.network).__name__

    @property
    def plain(self) -> bool:
        return any(block.plain for block in self.network.blocks())

    def affordable(self, multiply_adds: float, fewest: int, most: int) -> int:
        """How many pictures one forward pass can take for about `multiply_adds`."""
        architecture, side = self.classifier.architecture, max(self.classifier.preprocessing.size)
        if architecture is None:
            return most
        return int(np.clip(multiply_adds // summarise(architecture, side).multiply_adds, fewest, most))

    def sample(self, count: int, progress: Progress, labelled: bool = True) -> Sample:
        """Pictures that the model was not trained on; of its own classes only, if the labels matter."""
        dataset = self.classifier.labelling(self.dataset, progress) if labelled else self.dataset
        if dataset.left_out:
            strangers = counted(len(dataset.left_out), "picture")
            progress.note(f"Left out {strangers} of classes that {self.name} never saw.")
        name, split = choose_split(self.classifier, dataset)
        places = unseen(self.classifier, split)
        if not len(places):
            raise UserError(
                f"{self.name} was trained on all of these pictures. Give some that it has not seen."
            )
        if name == "all":  # data in one piece, of which only a model's own record tells what it trained on
            name = "unseen" if self.classifier.fingerprints else ""
        chosen = replace(split.subset(places), name=name)
        return sample(chosen, count, self.classifier.preprocessing, progress)


def models_to_study(
    given: dict[str, Classifier],
    roles: tuple[str, ...],
    dataset: Dataset,
    epochs: int | None,
    out: Path,
    device: torch.device,
    progress: Progress,
) -> dict[str, TrainedModel]:
    """By their `roles`: a ResNet as "model", and as "plain" a network without shortcuts, if any."""
    models = {role: TrainedModel(classifier, dataset) for role, classifier in given.items()}
    if "model" in models and models["model"].plain:
        raise UserError(f"{models['model'].name} has no shortcuts to study. Give a ResNet as --model.")
    if "plain" in models and not models["plain"].plain:
        raise UserError(f"{models['plain'].name} has shortcuts. Give --plain a network such as plain20.")
    if "model" not in models:
        files = {role: None if epochs else saved_network(dataset, out, role == "plain") for role in roles}
        if not files["model"]:
            progress.note("There is no --model, so the depth study's deepest ResNet is used.")
            settings = DepthSettings(epochs=epochs or DepthSettings.epochs)
            twin = Twin(settings.depths[-1], False, settings.seed)
            zoo = ModelZoo(dataset, settings, out, device, progress)
            zoo.histories([twin])
            files["model"] = zoo.model_file(twin)
        for role, file in files.items():
            if file and role not in models:
                progress.note(f"Using {file}.")
                models[role] = TrainedModel(load(file, device=device, progress=progress), dataset)
    return models
