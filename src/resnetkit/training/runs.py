"""Carries out a job: trains, calibrates, and scores the final model once."""

from dataclasses import dataclass, replace

import numpy as np

from resnetkit.data import Split
from resnetkit.gpu.switches import exactly
from resnetkit.inference import Classifier, Evaluation, calibrate, evaluate
from resnetkit.inference.classifier import COPIES
from resnetkit.inference.evaluation.splits import unseen
from resnetkit.support.text import counted
from resnetkit.support.threads import keep_torch_to_quota
from resnetkit.training.devices import own_generators, seed_generators
from resnetkit.training.job import Job
from resnetkit.training.memory import memory_advice
from resnetkit.training.methods import METHODS


@dataclass(frozen=True)
class Outcome:
    classifier: Classifier
    scores: dict[str, Evaluation]  # by split; the last is the run's result

    @property
    def result(self) -> Evaluation:
        return list(self.scores.values())[-1]


def train_model(job: Job) -> Classifier:
    keep_torch_to_quota()
    with exactly(job.device), own_generators(job.device), memory_advice(job.recipe.batch_size, job.device):
        seed_generators(job.device, job.seed)
        return METHODS[job.recipe_name].run(job)


def score_model(job: Job, classifier: Classifier) -> Outcome:
    """One process does this for all, so every picture counts exactly once."""
    splits, scores = job.dataset.splits, {}
    fingerprints = {name: split.fingerprints for name, split in splits.items()}
    others = Split("", job.dataset, np.setdiff1d(job.dataset.rows, splits["train"].rows))
    fingerprints[COPIES] = others.fingerprints[others.copies_of(fingerprints["train"])]
    classifier = replace(classifier, fingerprints=fingerprints)
    classifier.scorer.may_accelerate = job.settings.accelerate
    held_out = [name for name in splits if len(unseen(classifier, splits[name]))]
    if "validation" in held_out and job.recipe.calibrate:
        validation = splits["validation"]
        classifier, scores["validation"] = calibrate(classifier, validation, splits["train"], job.progress)
    elif job.recipe.calibrate:
        job.note("The model is not calibrated, since there are no validation pictures.")
    final = next((name for name in ("test", "validation") if name in held_out), "train")
    if final == "train":
        job.note("No picture was held out, so the score is on the training pictures, and too hopeful.")
    if final not in scores:
        scores[final] = evaluate(classifier, splits[final], job.progress, keep_copies=final == "train")
    for name in (name for name in splits if name != "train"):
        if copies := len(splits[name]) - len(unseen(classifier, splits[name])):
            job.note(f"Not scored: {counted(copies, f'{name} picture')} that the model was trained on.")
    return Outcome(classifier, scores)
