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
MIN_REFERENCES = 100  # with fewer validation pictures, training pictures make up the number
TEMPERATURES = (0.05, 20.0)
THRESHOLD = 0.75  # about the lowest that halves the error rate of a good model's sure answers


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
    held_out, count = validation.subset(indices), len(indices)
    pictures = held_out if train is None else _with_stand_ins(held_out, train)
    batches = score_split(classifier, pictures, "Calibrating", progress)
    scores = ((batch.logits, batch.one_view_logits, batch.descriptors) for batch in batches)
    logits, one_view_logits, descriptors = map(torch.cat, zip(*scores, strict=True))

    references, likenesses = _likenesses(pictures, descriptors, bursts=not pictures.dataset.small)
    temperature = fit_temperature(logits[:count], torch.tensor(held_out.labels))
    calibration = Calibration(temperature, references, likenesses[likenesses.isfinite()], THRESHOLD)
    calibrated = replace(classifier, calibration=calibration)
    vars(calibrated)["scorer"] = classifier.scorer  # keep the accelerated network

    # Each reference would find itself, so familiarity is judged by the likenesses that left it out.
    judge = Judge(calibration)
    strange = likenesses.isfinite() & (likenesses < judge.least_likeness)
    verdict = judge(logits[:count], descriptors[:count])._replace(unfamiliar=strange[:count])
    return calibrated, evaluation_of(calibrated, validation, indices, [(one_view_logits[:count], verdict)])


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


def _with_stand_ins(validation: Split, train: Split) -> Split:
    """`validation`, then training pictures: if there are too few, and for classes that have none."""
    absent = train.subset(~np.isin(train.labels, validation.labels))
    for_absent = absent.sample(min(NEIGHBOURS * len(np.unique(absent.labels)), MAX_REFERENCES))
    filling = train.sample(max(MIN_REFERENCES - len(validation), 0))
    return replace(
        validation, rows=np.concatenate([validation.rows, np.union1d(for_absent.rows, filling.rows)])
    )


def _likenesses(pictures: Split, descriptors: Tensor, bursts: bool) -> tuple[Tensor, Tensor]:
    """The references, and each picture's likeness to them as if it were new: without its twins and group."""
    chosen = np.isin(pictures.rows, pictures.sample(MAX_REFERENCES).rows)
    references, groups = packed(descriptors[torch.from_numpy(chosen)]), pictures.group_keys(bursts)
    return references, likeness(descriptors, references, torch.from_numpy(groups[:, None] == groups[chosen]))
