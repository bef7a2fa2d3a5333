"""Gives a study what it works on: the data, and models that were named, saved earlier or newly trained."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from resnetkit.data import Dataset
from resnetkit.inference import Classifier, load
from resnetkit.studies.depth import study_depth
from resnetkit.studies.family import Nursery, saved_networks
from resnetkit.studies.gradients import study_gradients
from resnetkit.studies.identity import study_identity
from resnetkit.studies.lesion import study_lesion
from resnetkit.studies.paths import study_paths
from resnetkit.studies.sample import Subject
from resnetkit.studies.settings import DepthSettings
from resnetkit.support.errors import UserError
from resnetkit.support.progress import Progress


@dataclass(frozen=True)
class Lab:
    dataset: Dataset
    out: Path
    device: torch.device
    given: dict[str, Classifier]  # by role: "model" or "plain"
    progress: Progress

    def measure(self, name: str, settings: Any) -> Any:
        if name == "depth":
            return study_depth(self.dataset, settings, self.out, self.device, self.progress)
        if name == "gradients":
            return study_gradients(self.dataset, settings, self.device, self.progress)
        plain = None if name == "paths" else self._plain(settings.epochs)
        subject = self._residual(settings.epochs)
        if name == "paths":
            return study_paths(subject, settings, self.progress)
        return (study_lesion if name == "lesion" else study_identity)(subject, plain, settings, self.progress)

    def _residual(self, epochs: int | None) -> Subject:
        if "model" in self.given:
            subject = Subject(self.given["model"], self.dataset)
            if subject.plain:
                raise UserError(f"{subject.name} has no shortcuts to study. Give a ResNet as --model.")
            return subject
        if epochs is None and (saved := saved_networks(self.dataset, self.out, "resnet")):
            return self._saved(saved[0])
        settings = DepthSettings() if epochs is None else DepthSettings(epochs=epochs)
        nursery = Nursery(self.dataset, settings, self.out, self.device, self.progress)
        case = settings.depths[-1], False, settings.seed
        if not nursery.has(*case):
            self.progress.note("There is no --model, so the depth study's deepest ResNet is trained first.")
            nursery.train(*case)
        return self._saved(nursery.model_file(*case))

    def _plain(self, epochs: int | None) -> Subject | None:
        if "plain" in self.given:
            subject = Subject(self.given["plain"], self.dataset)
            if not subject.plain:
                raise UserError(
                    f"{subject.name} has shortcuts. Give --plain a network without, such as plain20."
                )
            return subject
        if "model" in self.given or epochs is not None:
            return None
        saved = saved_networks(self.dataset, self.out, "plain")
        return self._saved(saved[0]) if saved else None

    def _saved(self, path: Path) -> Subject:
        self.progress.note(f"Using {path}.")
        return Subject(load(path, device=self.device, progress=self.progress), self.dataset)
