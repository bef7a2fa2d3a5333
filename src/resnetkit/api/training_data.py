"""The data that a run's model was trained on, where it is still at hand."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from resnetkit.data import Split, open_dataset
from resnetkit.inference.classifier import Classifier
from resnetkit.inference.evaluation import unsettled
from resnetkit.support.errors import UserError
from resnetkit.support.progress import Progress
from resnetkit.training.config import read_config
from resnetkit.training.folders import RunFolder


def training_path(classifier: Classifier) -> Path | None:
    """The file or folder that the classifier's run names as its data, if it was loaded from a run."""
    if classifier.file is not None and (run := RunFolder(classifier.file.parent)).model == classifier.file:
        with suppress(UserError):
            path = Path(str(read_config(run.config).get("data", "")))
            return path if path.is_absolute() else None
    return None


def new_copies(classifier: Classifier, split: Split, progress: Progress) -> np.ndarray:
    """The places in `split` of copies of training pictures that the model's own record cannot tell.

    A model file holds no pictures, so originals that are not in the data of `split` have to be read there.
    """
    path, doubtful = training_path(classifier), np.flatnonzero(unsettled(classifier, split))
    trained = classifier.fingerprints.get("train", np.empty(0, np.uint64))
    if path is None or not len(doubtful) or np.isin(trained, split.dataset.gallery.fingerprints).all():
        return doubtful[:0]
    try:
        data = open_dataset(path, classifier.preprocessing, progress)
    except UserError:
        progress.note(f"The training pictures are no longer at {path}, so new copies of them go unnoticed.")
        return doubtful[:0]
    originals = Split("train", data, np.flatnonzero(np.isin(data.gallery.fingerprints, trained)))
    return doubtful[split.subset(doubtful).copies_from(originals, progress)]
