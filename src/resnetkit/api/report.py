"""Gathers what a finished run's report shows, and writes it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from resnetkit.data import Split
from resnetkit.inference import Classifier, Evaluation, activation_maps
from resnetkit.reports.pictures import overlay
from resnetkit.reports.run import Mistake, RunReport, run_page
from resnetkit.support.errors import UserError
from resnetkit.support.files import write_text
from resnetkit.support.text import without_folders

WORST_MISTAKES = 12
SUSPECT_LABELS = 12


def write_run_report(
    path: Path,
    classifier: Classifier,
    evaluation: Evaluation,
    split: Split,
    *,
    title: str,
    records: Sequence[Mapping[str, Any]],
    settings: Mapping[str, Any],
    notes: Sequence[str],
    seconds: float,
    suspects: Sequence[tuple[Split, Evaluation]] = (),
) -> None:
    """`evaluation` is the final score, on `split`. Wrong labels are looked for there and in `suspects`."""
    scored = {one.split: (its_split, one) for its_split, one in (*suspects, (split, evaluation))}
    paths = settings.get("data", ""), settings.get("model", {}).get("name", "")
    report = RunReport(
        title=title,
        model=classifier.architecture.name if classifier.architecture else type(classifier.network).__name__,
        seconds=seconds,
        evaluation=evaluation,
        views=classifier.views.count,
        records=records,
        mistakes=worst_mistakes(classifier, split, evaluation),
        suspects=suspect_labels(classifier, list(scored.values())),
        searched=list(scored),
        notes=[without_folders(note, paths) for note in notes],
        settings=_without_folders(settings, paths),
    )
    write_text(path, run_page(report))


def _without_folders(setting: Any, paths: Sequence[str]) -> Any:
    if isinstance(setting, Mapping):
        return {key: _without_folders(value, paths) for key, value in setting.items()}
    return without_folders(setting, paths) if isinstance(setting, str) else setting


def worst_mistakes(classifier: Classifier, split: Split, evaluation: Evaluation) -> list[Mistake]:
    """The wrong answers of highest confidence, with maps if the network has any."""
    wrong = np.flatnonzero(~evaluation.right)
    places = wrong[np.argsort(-evaluation.confidence[wrong], kind="stable")][:WORST_MISTAKES]
    return _mistakes(classifier, split, evaluation, places, with_maps=True)


def suspect_labels(classifier: Classifier, scored: Sequence[tuple[Split, Evaluation]]) -> list[Mistake]:
    """The images of all `scored` splits whose labels are the least believable."""
    found = [
        mistake
        for split, evaluation in scored
        for mistake in _mistakes(classifier, split, evaluation, doubtful(evaluation)[:SUSPECT_LABELS])
    ]
    return sorted(found, key=lambda mistake: mistake.label_probability)[:SUSPECT_LABELS]


def doubtful(evaluation: Evaluation) -> np.ndarray:
    """The places of wrong answers that are as sure as that class's own images are on average, worst first.

    A bar for each class keeps the images of a hard class from crowding the list.
    """
    classes = len(evaluation.classes)
    sizes = np.bincount(evaluation.labels, minlength=classes)
    typical = np.bincount(evaluation.labels, evaluation.label_probability, classes) / sizes.clip(1)
    bar = typical.clip(min=0.5)[evaluation.predicted]
    places = np.flatnonzero(~evaluation.right & (evaluation.confidence >= bar))
    return places[np.argsort(evaluation.label_probability[places], kind="stable")]


def _mistakes(
    classifier: Classifier, split: Split, evaluation: Evaluation, places: np.ndarray, with_maps: bool = False
) -> list[Mistake]:
    if not len(places):
        return []
    chosen = split.subset(evaluation.indices[places])
    pixels = chosen.pictures(classifier.preprocessing)[:]
    pictures = [Image.fromarray(one) for one in pixels]
    maps = _maps(classifier, pixels, evaluation.predicted[places]) if with_maps else None
    names = [Path(without_folders(name, [split.dataset.name])) for name in chosen.names]
    return [
        Mistake(
            name="/".join(names[number].parts[-3:]).lstrip("/"),
            split=evaluation.split,
            label=evaluation.classes[evaluation.labels[place]],
            answer=evaluation.classes[evaluation.predicted[place]],
            confidence=float(evaluation.confidence[place]),
            label_probability=float(evaluation.label_probability[place]),
            picture=pictures[number],
            overlay=None if maps is None else overlay(pictures[number], maps[number]),
        )
        for number, place in enumerate(places)
    ]


def _maps(classifier: Classifier, pixels: np.ndarray, classes: np.ndarray) -> np.ndarray | None:
    try:
        return activation_maps(classifier, pixels, classes)
    except UserError:  # a user's own module may have no feature map
        return None
