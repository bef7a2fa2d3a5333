"""Degradation (He et al. 2015, figure 6): plain and residual twins, trained alike at several depths."""

from dataclasses import dataclass
from pathlib import Path

import torch

from resnetkit.data import Dataset
from resnetkit.studies.sample import SampleInfo
from resnetkit.studies.settings import DepthSettings
from resnetkit.studies.zoo import History, ModelZoo, twins
from resnetkit.support.progress import Progress
from resnetkit.training.optimisation import Optimisation


@dataclass(frozen=True)
class DepthResult:
    train: SampleInfo
    test: SampleInfo
    chance: float  # the training error of always answering with the commonest class
    optimisation: Optimisation
    runs: list[History]


def study_depth(
    dataset: Dataset, settings: DepthSettings, out: Path, device: torch.device, progress: Progress
) -> DepthResult:
    zoo = ModelZoo(dataset, settings, out, device, progress)
    runs = zoo.histories(twins(settings))
    training = zoo.training
    return DepthResult(training.origin, zoo.test.origin, training.chance, zoo.optimisation, runs)
