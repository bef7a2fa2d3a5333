"""Degradation (He et al. 2015, figure 6): plain and residual twins, trained alike at several depths."""

from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import torch

from resnetkit.data import Dataset
from resnetkit.studies.family import Nursery, Run
from resnetkit.studies.sample import Origin
from resnetkit.studies.settings import DepthSettings
from resnetkit.support.progress import Progress
from resnetkit.support.text import counted
from resnetkit.training.optimisation import Optimisation


@dataclass(frozen=True)
class DepthResult:
    train: Origin
    test: Origin
    chance: float  # the training error of always answering with the commonest class
    optimisation: Optimisation
    runs: list[Run]


def study_depth(
    dataset: Dataset, settings: DepthSettings, out: Path, device: torch.device, progress: Progress
) -> DepthResult:
    nursery = Nursery(dataset, settings, out, device, progress)
    cases = product(settings.all_seeds, settings.depths, (True, False))
    wanted = [(depth, plain, seed) for seed, depth, plain in cases]
    missing = [case for case in wanted if not nursery.has(*case)]
    if kept := len(wanted) - len(missing):
        progress.note(f"Keeping {counted(kept, 'network')} from an earlier run, in {nursery.folder}.")
    with progress.task("Depth study", settings.epochs * sum(depth for depth, _, _ in missing)) as advance:
        for number, (depth, plain, seed) in enumerate(missing, start=1):
            advance(0, f"network {number} of {len(missing)}")
            nursery.train(depth, plain, seed, on_epoch=partial(advance, depth))
    runs = [nursery.run(*case) for case in wanted]
    training = nursery.training
    return DepthResult(training.origin, nursery.test.origin, training.chance, nursery.optimisation, runs)
