"""Learns from validation pictures how far to trust a network, and what its pictures look like."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from resnetkit.data import Split
from resnetkit.inference.classifier import Classifier
from resnetkit.inference.confidence import NEIGHBOURS, Calibration, Judge, likeness, packed
from resnetkit.inference.evaluation import Evaluation, evaluate, evaluation_of, score_split, unseen
from resnetkit.support.progress import SILENT, Progress

MAX_REFERENCES = 1024
MIN_REFERENCES = 64  # with fewer validation pictures, training pictures make up the number
TEMPERATURES = (0.05, 20.0)


def calibrate(
    classifier: Classifier, validation: Split, train: Split | None = None, progress: Progress = SILENT
) -> tuple[Classifier, Evaluation]:
    """The calibrated classifier, and its score on `validation`, from one pass over those pictures."""
    indices = unseen(classifier, validation)
    if not len(indices):  # pictures that it was trained on would make the network look surer than it is
        progress.note(
            "Every validation picture is also a training picture, so the model is left uncalibrated."
        )
        return classifier, evaluate(classifier, validation, progress, keep_copies=True)
    pictures = validation.subset(indices)
    scores = list(score_split(classifier, pictures, "Calibrating", progress))
    descriptors = torch.cat([batch.descriptors for batch in scores])

    chosen = torch.from_numpy(np.isin(pictures.rows, pictures.sample(MAX_REFERENCES).rows))
    references = [descriptors[chosen]]
    if train is not None and len(extra := _stand_ins(train, pictures)):
        references += [batch.descriptors for batch in score_split(classifier, extra, "Calibrating", progress)]
    bank = packed(torch.cat(references))
    likenesses = likeness(descriptors, bank)
    likenesses[chosen] = likeness(descriptors[chosen], bank, among_them=True)

    temperature = fit_temperature(
        torch.cat([batch.logits for batch in scores]), torch.tensor(pictures.labels)
    )
    calibrated = replace(
        classifier, calibration=Calibration(temperature, bank, likenesses[likenesses.isfinite()])
    )
    vars(calibrated)["scorer"] = classifier.scorer  # keep the accelerated network

    # Each reference would find itself, so familiarity is judged by the likenesses that left it out.
    judge = Judge(calibrated.calibration)
    strange = (likenesses < judge.least_likeness).split([len(batch.logits) for batch in scores])
    judged = (
        (batch.one_view_logits, judge(batch.logits, batch.descriptors)._replace(unfamiliar=unfamiliar))
        for batch, unfamiliar in zip(scores, strange, strict=True)
    )
    return calibrated, evaluation_of(calibrated, validation, indices, judged)


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """The divisor of the logits that gives the least cross-entropy (Guo et al. 2017).

    As in Platt's scaling, the targets allow that one more picture could have been a mistake. Otherwise a few
    pictures that are all right would drive every probability to 1.
    """
    smoothing = 1 / (len(labels) + 2)
    runner_up = logits.scatter(1, labels[:, None], -torch.inf).argmax(1)
    aim = (1 - smoothing) * logits.gather(1, labels[:, None]) + smoothing * logits.gather(
        1, runner_up[:, None]
    )
    low, high = TEMPERATURES
    for _ in range(24):  # the loss is convex in 1 / temperature, so bisect on the sign of its slope
        middle = (low * high) ** 0.5
        too_sure = (F.softmax(logits / middle, 1) * logits).sum(1).mean() > aim.mean()
        low, high = (middle, high) if too_sure else (low, middle)
    return (low * high) ** 0.5


def _stand_ins(train: Split, validation: Split) -> Split:
    """Training pictures to add to the references: if there are too few, and for classes that have none."""
    absent = train.subset(~np.isin(train.labels, validation.labels))
    for_absent = absent.sample(min(NEIGHBOURS * len(np.unique(absent.labels)), MAX_REFERENCES))
    filling = train.sample(max(MIN_REFERENCES - len(validation), 0))
    return train.subset(np.isin(train.rows, [*for_absent.rows, *filling.rows]))
