"""Gathers what a finished run's report shows, and writes it."""

from collections.abc import Mapping, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from resnetkit.data import Split
from resnetkit.inference import Classifier, Evaluation, activation_maps
from resnetkit.reports.pages import common_path
from resnetkit.reports.pictures import overlay
from resnetkit.reports.run import Example, RunReport, run_page
from resnetkit.support.errors import UserError
from resnetkit.support.files import write_text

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
    private = [
        settings.get("data", ""),
        settings.get("model", {}).get("name", ""),
        common_path(split.dataset.store.images.names),
        *settings.get("corrections", ()),
    ]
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
        notes=notes,
        settings=settings,
        private=private,
    )
    write_text(path, run_page(report))


def worst_mistakes(classifier: Classifier, split: Split, evaluation: Evaluation) -> list[Example]:
    """With maps, if the network has any."""
    rows = evaluation.metrics.mistakes()[:WORST_MISTAKES]
    return _examples(classifier, split, evaluation, rows, with_maps=True)


def suspect_labels(classifier: Classifier, scored: Sequence[tuple[Split, Evaluation]]) -> list[Example]:
    """The images of all `scored` splits whose labels are the least believable."""
    found = [
        example
        for split, evaluation in scored
        for example in _examples(
            classifier, split, evaluation, evaluation.metrics.suspects()[:SUSPECT_LABELS]
        )
    ]
    return sorted(found, key=lambda example: -example.mistake.severity)[:SUSPECT_LABELS]


def _examples(
    classifier: Classifier, split: Split, evaluation: Evaluation, rows: np.ndarray, with_maps: bool = False
) -> list[Example]:
    if not len(rows):
        return []
    chosen, mistakes = split.subset(evaluation.indices[rows]), list(map(evaluation.metrics.mistake, rows))
    pixels = chosen.pictures(classifier.preprocessing)[:]
    maps = _maps(classifier, pixels, [mistake.output for mistake in mistakes]) if with_maps else None
    pictures = [
        Image.fromarray(np.uint8(one[..., :3] if one.shape[2] >= 3 else one[..., 0])) for one in pixels
    ]
    overlays = [None] * len(rows) if maps is None else map(overlay, pictures, maps)
    return list(map(Example, chosen.names, repeat(evaluation.split), mistakes, pictures, overlays))


def _maps(classifier: Classifier, pixels: np.ndarray, classes: list[int]) -> np.ndarray | None:
    try:
        return activation_maps(classifier, pixels, classes)
    except UserError:  # a user's own module may have no feature map
        return None
