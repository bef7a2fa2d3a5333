"""Carries out `finetune`: the head first, and then the layers if they are asked for or may gain."""

from contextlib import closing
from dataclasses import replace

import numpy as np
from torch import nn

from resnetkit.inference import Classifier
from resnetkit.support.text import sides
from resnetkit.training.checkpoints import Record
from resnetkit.training.finetune.examples import Frozen
from resnetkit.training.finetune.head import Head, allowances
from resnetkit.training.finetune.phases import SCORE, Phases
from resnetkit.training.finetune.probe import out_of_fold
from resnetkit.training.finetune.recipe import Finetune
from resnetkit.training.finetune.start import (
    load_start,
    network_from,
    preprocessing_from,
    redesign,
    restore_layers,
)
from resnetkit.training.from_scratch import train_from_scratch
from resnetkit.training.job import Job
from resnetkit.training.stopping import SharedError

DOUBTFUL_PICTURES, MOST_DOUBT = 2, 0.1  # by how much trained layers may validate worse, and still be kept


def run_finetune(job: Job) -> Classifier:
    recipe = job.recipe
    assert isinstance(recipe, Finetune)
    if job.module is not None:
        return train_from_scratch(job)
    start = load_start(job)
    assert start.architecture is not None
    available = len(start.architecture.layers)
    preprocessing = preprocessing_from(job, start)
    frozen = Frozen(job, recipe, start, preprocessing)  # refuses before anything is written

    saved = nn.ModuleDict()  # filled once the stages are chosen, which is long work that must resume too
    trainer = job.trainer(saved)
    if trainer.decide("start", lambda: frozen.digest) != frozen.digest:
        raise SharedError(f"The weights of {job.model} have changed since this run began. Start a new run.")
    choice = frozen.choose_stages()  # every process takes part in this
    stages = trainer.decide("stages", lambda: choice)
    job.note(_describe(job, recipe, stages, available))

    design = redesign(job, start.architecture, stages)
    network = network_from(start, design, job.device)
    examples = frozen.examples(stages)
    if not examples.mirrors:
        recipe = replace(recipe, augmentation=replace(recipe.augmentation, flip="none"))
    classifier = Classifier(network, design, job.dataset.classes, preprocessing, recipe.views)
    phases = Phases(job, trainer, classifier)
    with closing(examples.vectors):
        allowance = allowances(examples.train.counts(), recipe.balance)
        head = Head(network, examples.vectors, allowance).to(job.device)
        saved.update({"head": head, "network": network})
        record = phases.fit_head(recipe, head, examples, frozen.vectors_of(phases.watched, stages))
        folds = job.world.share(lambda: out_of_fold(classifier, examples.train, examples.vectors))
    job.suspects.append((examples.train, folds))
    head.install(network)

    if recipe.trains_layers:
        phases.fit_layers(recipe)
    elif recipe.unfreeze == "auto" and SCORE in record:
        right = folds.right if examples.right_with_twins is None else examples.right_with_twins
        score = trainer.decide("head", lambda: _held_out_accuracy(record, len(phases.watched), right))
        trusted = trainer.decide("suited", lambda: frozen.suits_last_stage) and recipe.trust_last_stage
        if score < recipe.good_enough and trusted:
            job.note(
                "The pretrained layers suit these pictures, so training them would probably gain little. "
                "--set unfreeze=all tries it."
            )
        elif score < recipe.good_enough and not _layers_gain(phases, recipe, score, record):
            restore_layers(network, start)
            head.install(network)
    return classifier


def _held_out_accuracy(record: Record, validated: int, right: np.ndarray) -> float:
    """Validation and cross-validation together: a small set's few validation pictures say little."""
    return (record["validation_accuracy"] * validated + int(right.sum())) / (validated + len(right))


def _layers_gain(phases: Phases, recipe: Finetune, score: float, head: Record) -> bool:
    """Train all layers, and say whether to keep them.

    Here they usually gain, and a small validation set is mostly noise, so they get the benefit of the doubt.
    """
    job = phases.job
    job.note(
        f"The head alone gets about {score:.0%} of unseen pictures right, so all layers are trained too. "
        "--set unfreeze=none skips that."
    )
    layers = phases.fit_layers(recipe.with_all_layers(len(job.dataset.train)))
    kept = layers[SCORE] >= head[SCORE] - min(DOUBTFUL_PICTURES / len(phases.watched), MOST_DOUBT)
    job.note(
        f"The trained layers are {'kept' if kept else 'dropped'}: balanced validation accuracy is "
        f"{layers[SCORE]:.1%} with them and {head[SCORE]:.1%} without. "
        "Having made the choice, that score is a little hopeful."
    )
    return kept


def _describe(job: Job, recipe: Finetune, stages: int, available: int) -> str:
    part = f"the first {stages} of its {available} stages" if stages < available else "all its stages"
    why = ", which cross-validation prefers" if stages < available and not recipe.stages else ""
    return f"Starting from {job.model} with {part}{why}, on whole pictures of {sides(recipe.size)}."
