"""Cross-validation: every picture is scored once, by a model that was trained on the other folds."""

import warnings
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from resnetkit.data import Dataset, Split
from resnetkit.data.dataset import LEFT_OUT
from resnetkit.data.sources.listing import SPLITS, TRAIN
from resnetkit.inference import Evaluation
from resnetkit.recipes.base import Recipe
from resnetkit.runs.config import RunConfig
from resnetkit.runs.fit import Fitted
from resnetkit.runs.folder import RunFolder
from resnetkit.runs.notes import Notes
from resnetkit.runs.scoring import score
from resnetkit.support.errors import UserError
from resnetkit.support.progress import SILENT, Progress
from resnetkit.tasks import Metrics
from resnetkit.training.processes import ProcessGroup

TEST = SPLITS.index("test")


def cross_validate(
    fit: Callable[[RunConfig, Dataset, RunFolder], Fitted],
    config: RunConfig,
    dataset: Dataset,
    folder: RunFolder,
    processes: ProcessGroup,
    progress: Progress,
) -> CrossValidation | None:
    """Fit and score a model for each fold. Each has a folder with a checkpoint of its own, to resume from."""
    if config.folds is None:
        return None
    folds, quiet = [], Notes(progress)  # What is said of a fold's model would pass for the final one's.
    for number, data in enumerate(fold_datasets(dataset, config.folds, config.recipe), start=1):
        progress.log(f"Fold {number} of {config.folds}.")
        own = replace(config, folds=None, model=replace(config.model, module=deepcopy(config.model.module)))
        classifier = fit(own, data, folder.fold(number)).classifier
        scores = processes.share(lambda: score(classifier, data, own, quiet)[1])  # noqa: B023
        folds.append((data.splits["test"], scores["test"]))
    progress.log("Now the final model.")
    return CrossValidation(folds)


def fold_datasets(dataset: Dataset, count: int, recipe: Recipe) -> list[Dataset]:
    """For each fold, the data with that fold as its test split. The real test split is in none of them.

    Copies of a picture, and the pictures of a group, fall in one fold.
    """
    from sklearn.model_selection import StratifiedGroupKFold

    pool = Split("all", dataset, dataset.rows[dataset.split_ids[dataset.rows] != TEST])
    groups = pool.group_keys(recipe.bursts)
    if count > (most := min(len(np.unique(groups)), int(np.bincount(pool.strata).max()))):
        raise UserError(
            f"{dataset.name} has too few pictures or groups for {count} folds. Use at most {most}."
        )
    folds = []
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # A rare class misses some folds.
        for rest, fold in StratifiedGroupKFold(count).split(pool.rows, pool.strata, groups):
            split_ids = np.full_like(dataset.split_ids, LEFT_OUT)
            split_ids[pool.rows[rest]], split_ids[pool.rows[fold]] = TRAIN, TEST
            folds.append(recipe.hold_out(replace(dataset, split_ids=split_ids), SILENT))
    if not all("test" in fold.splits for fold in folds):
        raise UserError(f"The groups of {dataset.name} are too uneven for {count} folds. Use fewer.")
    return folds


@dataclass(frozen=True)
class CrossValidation:
    folds: Sequence[tuple[Split, Evaluation]]

    def summary(self) -> dict[str, Any]:
        """The headline score of each fold, their mean, and their standard deviation."""
        scores = [evaluation.value for _, evaluation in self.folds]
        return {"scores": scores, "mean": float(np.mean(scores)), "std": float(np.std(scores, ddof=1))}

    def joined(self) -> tuple[Split, Evaluation]:
        """All the pictures with their out-of-fold answers."""
        rows = np.concatenate([split.rows[evaluation.indices] for split, evaluation in self.folds])
        split, parts = Split("out-of-fold", self.folds[0][0].dataset, rows), [one for _, one in self.folds]
        return split, replace(
            parts[0],
            split=split.name,
            indices=np.arange(len(rows)),
            fingerprints=split.fingerprints,
            unsure=np.concatenate([part.unsure for part in parts]),
            metrics=Metrics.joined([part.metrics for part in parts]),
        )
