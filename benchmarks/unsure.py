"""Whether "unsure" is worth acting on, and how far each run's validation score is from its test score.

    python benchmarks/unsure.py RUN...

The runs are of different data sets with test splits, such as those that `scoreboard.py --keep` leaves. Each
model also meets 15 test photos of each other set. The AUROC is for telling a class's test photos from the
others' once that class is left out of the references, in the mean over the classes: by the nearest
references, as models do, and by the Mahalanobis distance to the nearest class of the same references.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from sklearn.covariance import LedoitWolf
from sklearn.metrics import roc_auc_score
from timing import heading, row

import resnetkit as rk
from resnetkit.data import open_dataset
from resnetkit.inference.evaluation.scores import score_split
from resnetkit.inference.prediction.confidence import likeness, packed
from resnetkit.support.progress import SILENT

STRANGERS = 15
MOST_CLASSES = 8


def scored(model, split):
    batches = ((one.logits, one.descriptors) for one in score_split(model, split, "", SILENT))
    logits, descriptors = map(torch.cat, zip(*batches, strict=True))
    return model.postprocessor()(logits, descriptors), descriptors


def neighbours(references, labels, descriptors):
    return likeness(descriptors, packed(references))


def mahalanobis(references, labels, descriptors):
    """With Ledoit and Wolf's shrinkage, on the references' span and the distance from it."""
    basis = torch.linalg.svd(references, full_matrices=False).Vh
    known, new = (references @ basis.T).numpy(), (descriptors @ basis.T).numpy()
    means = {label: known[labels == label].mean(0) for label in np.unique(labels)}
    spread = LedoitWolf(assume_centered=True).fit(known - np.stack([means[label] for label in labels]))
    outside = (1 - np.square(new).sum(1)) / np.linalg.eigvalsh(spread.covariance_)[0]
    return -np.min([spread.mahalanobis(new - mean) for mean in means.values()], axis=0) - outside


def main(runs):
    sets = [open_dataset(json.loads((run / "result.json").read_text())["data"]) for run in runs]
    heading(
        "Set",
        "Validation",
        "Test",
        "Sure",
        "Wrong if sure",
        "Unfamiliar",
        "Other sets unsure",
        "AUROC, neighbours",
        "Mahalanobis",
    )
    for run, data in zip(runs, sets, strict=True):
        model, test = rk.load(run), data.splits["test"]
        (verdict, descriptors), sample = scored(model, test), data.train.sample(100)
        references = scored(model, sample)[1]
        wrong, sure = (
            verdict.reading["probabilities"].argmax(1).numpy() != test.labels,
            ~verdict.unsure.numpy(),
        )
        others = [
            scored(model, one.splits["test"].sample(STRANGERS))[0].unsure for one in sets if one is not data
        ]
        aurocs = [
            np.mean(
                [
                    roc_auc_score(
                        test.labels != label, method(references[kept], sample.labels[kept], descriptors)
                    )
                    for label in np.unique(test.labels)[:MOST_CLASSES]
                    for kept in [sample.labels != label]
                ]
            )
            for method in (neighbours, mahalanobis)
        ]
        validation = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["validation_accuracy"]
        shares = (
            validation,
            1 - wrong.mean(),
            sure.mean(),
            wrong[sure].mean(),
            verdict.unfamiliar.float().mean(),
            torch.cat(others).float().mean(),
        )
        row(Path(data.name).name, *(f"{share:.1%}" for share in shares), *(f"{one:.2f}" for one in aurocs))


if __name__ == "__main__":
    main([Path(run) for run in sys.argv[1:]])
