"""The data that a run's model was trained on, where it is still at hand."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from resnetkit.data import DataOptions, Dataset, Split, open_dataset
from resnetkit.inference.classifier import Classifier
from resnetkit.inference.evaluation.splits import unsettled
from resnetkit.runs.config_file import read_config
from resnetkit.runs.folder import RunFolder
from resnetkit.runs.label_tables import corrected
from resnetkit.support.errors import UserError
from resnetkit.support.progress import Progress
from resnetkit.support.text import counted


def run_of(classifier: Classifier) -> RunFolder | None:
    """The run whose model this is, if it was loaded from one."""
    run = classifier.file and RunFolder(classifier.file.parent)
    return run if run and run.model == classifier.file else None


def _settings(classifier: Classifier) -> dict[str, Any]:
    with suppress(UserError):
        if run := run_of(classifier):
            return read_config(run.config)
    return {}


def training_source(classifier: Classifier) -> str | None:
    """The name or path that the classifier's run gives as its data, if it was loaded from a run."""
    return _settings(classifier).get("data")


def training_path(classifier: Classifier) -> Path | None:
    path = Path(training_source(classifier) or "")
    return path if path.is_absolute() else None


def open_for(classifier: Classifier, data: Any, options: DataOptions, progress: Progress) -> Dataset:
    """`data` as the classifier sees it. Without `options`, its run's data is read as the run read it."""
    corrections = ()
    if isinstance(data, str | os.PathLike) and not options.given():
        settings, path = _settings(classifier), training_path(classifier)
        if data == settings.get("data") or (path and path.resolve() == Path(data).expanduser().resolve()):
            options, corrections = DataOptions.among(settings), settings.get("corrections", ())
    dataset = _opened(classifier, data, options, progress)
    try:
        dataset = corrected(dataset, corrections, progress)
    except UserError as error:
        progress.note(f"The run's corrections are not applied. {error}")
    for note in dataset.notes:
        progress.note(note)
    return dataset


def _opened(classifier: Classifier, data: Any, options: DataOptions, progress: Progress) -> Dataset:
    options = DataOptions.among(options.given() | {"task": classifier.task.name})
    return open_dataset(data, classifier.preprocessing, progress, options=options, outputs=classifier.classes)


def new_copies(classifier: Classifier, split: Split, progress: Progress) -> np.ndarray:
    """The places in `split` of copies of training pictures that the model's own record cannot tell.

    A model file holds no pictures, so originals that are not in the data of `split` have to be read there.
    """
    doubtful = np.flatnonzero(unsettled(classifier, split))
    trained = classifier.fingerprints.get("train", np.empty(0, np.uint64))
    absent, copies = np.setdiff1d(trained, split.dataset.store.fingerprints), doubtful[:0]
    if not len(doubtful) or not len(absent):
        return copies
    if (data := _training_data(classifier, progress)) is not None:
        fingerprints = data.store.fingerprints
        originals = Split("train", data, np.flatnonzero(np.isin(fingerprints, trained)))
        copies = doubtful[split.subset(doubtful).copies_from(originals, progress)]
        absent = np.setdiff1d(absent, fingerprints)
    if len(absent):
        progress.note(
            f"Could not find {counted(len(absent), 'training picture')}, "
            "so copies of them that were resized or saved again would count in the score."
        )
    return copies


def _training_data(classifier: Classifier, progress: Progress) -> Dataset | None:
    with suppress(UserError):
        if path := training_path(classifier):
            options = DataOptions.among(_settings(classifier))
            return _opened(classifier, path, options, progress)
    return None
