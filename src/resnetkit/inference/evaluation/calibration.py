"""Learns from validation pictures how far to trust a network, and what its pictures look like."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from resnetkit.data import Split
from resnetkit.inference.classifier import Classifier
from resnetkit.inference.evaluation.scores import Evaluation, evaluate, gathered, score_split
from resnetkit.inference.evaluation.splits import unseen
from resnetkit.inference.prediction.confidence import NEIGHBOURS, Calibration, likeness, packed
from resnetkit.support.errors import UserError
from resnetkit.support.progress import SILENT, Progress
from resnetkit.support.text import counted
from resnetkit.tasks.curves import allowed_misses

MAX_REFERENCES = 1024
MIN_REFERENCES = 100  # with fewer validation pictures, training pictures make up the number


def calibrate(
    classifier: Classifier,
    validation: Split,
    train: Split | None = None,
    progress: Progress = SILENT,
    recall: Mapping[str, float] | None = None,
) -> tuple[Classifier, Evaluation]:
    """The calibrated classifier, and its score on `validation`, from one pass over those pictures.

    `recall` names classes, each with the share of its pictures that must be found.
    """
    indices = unseen(classifier, validation)
    if not len(indices):  # pictures that it was trained on would make the network look surer than it is
        if recall:
            raise UserError("A recall needs pictures that the model was not trained on, and there are none.")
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
    logits = logits[:count]
    task = classifier.task.calibrated(logits, held_out.labels)
    task = task.with_recall(recall or {}, classifier.classes, logits, held_out.labels)
    calibration = Calibration(references, likenesses[likenesses.isfinite()], task.sure_from)
    calibrated = replace(classifier, calibration=calibration, task=task)
    vars(calibrated)["scorer"] = classifier.scorer  # keep the accelerated network

    # Each reference would find itself, so familiarity is judged by the likenesses that left it out.
    postprocessor = calibrated.postprocessor()
    strange = likenesses.isfinite() & (likenesses < postprocessor.least_likeness)
    unsure = postprocessor(logits, descriptors[:count]).ambiguous | strange[:count]
    evaluation = gathered(calibrated, validation, indices, [(logits, one_view_logits[:count], unsure)])
    for name, share in (recall or {}).items():
        support = evaluation.metrics.per_class[classifier.classes.index(name)].support
        if allowed_misses(share, support) < 0:
            progress.note(
                f"{counted(support, 'validation picture')} of {name} cannot vouch for a recall of {share:g}. "
                f"The threshold finds them all, and probably {support / (support + 1):.0%} of new ones."
            )
    return calibrated, evaluation


def _with_stand_ins(validation: Split, train: Split) -> Split:
    """`validation`, then training pictures: if there are too few, and for classes that have none."""
    lacking = train.counts().astype(bool) & ~validation.counts().astype(bool)
    absent = train.subset(np.isin(train.strata, np.flatnonzero(lacking)))
    for_absent = absent.sample(min(NEIGHBOURS * len(np.unique(absent.strata)), MAX_REFERENCES))
    filling = train.sample(max(MIN_REFERENCES - len(validation), 0))
    return replace(
        validation, rows=np.concatenate([validation.rows, np.union1d(for_absent.rows, filling.rows)])
    )


def _likenesses(pictures: Split, descriptors: Tensor, bursts: bool) -> tuple[Tensor, Tensor]:
    """The references, and each picture's likeness to them as if it were new: without its twins and group."""
    chosen = np.isin(pictures.rows, pictures.sample(MAX_REFERENCES).rows)
    references, groups = packed(descriptors[torch.from_numpy(chosen)]), pictures.group_keys(bursts)
    return references, likeness(descriptors, references, torch.from_numpy(groups[:, None] == groups[chosen]))
