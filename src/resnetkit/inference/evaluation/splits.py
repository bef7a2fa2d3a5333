"""Which pictures of a data set to score a classifier on."""

import numpy as np

from resnetkit.data import Dataset, Split
from resnetkit.inference.classifier import COPIES, Classifier
from resnetkit.support.errors import UserError, unknown

SPLITS = ("test", "validation", "train", "all")
_ALIASES = {"val": "validation", "valid": "validation"}


def choose_split(classifier: Classifier, dataset: Dataset, wanted: str | None = None) -> tuple[str, Split]:
    """The split called `wanted`, by default the test split, then validation, then all; and its name."""
    wanted = wanted and _ALIASES.get(wanted.lower(), wanted.lower())
    if wanted is not None and wanted not in SPLITS:
        raise unknown("split", wanted, SPLITS)
    splits = splits_for(classifier, dataset)
    for name in [wanted] if wanted else ("test", "validation", "all"):
        if name in splits:
            return name, splits[name]
    raise UserError(f"{dataset.name} has no split {wanted!r}. Choose from: {', '.join(splits)}.")


def splits_for(classifier: Classifier, dataset: Dataset) -> dict[str, Split]:
    """Where a run made its own validation split from this data, the fingerprints in the model find it again.

    "all" is the whole of data that comes in one piece.
    """
    splits = dict(dataset.splits)
    if len(splits) == 1:
        splits["all"] = next(iter(splits.values()))
    if (train := splits.get("train")) is not None:
        trained, held_out = (_among(train, classifier, name) for name in ("train", "validation"))
        if trained.any() and held_out.any() and "validation" not in splits:
            splits |= {"train": train.subset(~held_out | trained), "validation": train.subset(held_out)}
    return splits


def unseen(classifier: Classifier, split: Split) -> np.ndarray:
    """The places in `split` of the pictures that are neither training pictures nor copies of them."""
    seen = _seen(classifier)
    if unsettled(classifier, split).any():
        return np.flatnonzero(~split.copies_of(seen))
    return np.flatnonzero(~np.isin(split.fingerprints, seen))


def _seen(classifier: Classifier) -> np.ndarray:
    """Of the training pictures, and of the copies of them that are known."""
    none = np.empty(0, np.uint64)
    return np.concatenate([classifier.fingerprints.get(name, none) for name in ("train", COPIES)])


def unsettled(classifier: Classifier, split: Split) -> np.ndarray:
    """A mask of the pictures of which the model does not record whether they are copies."""
    if COPIES not in classifier.fingerprints:
        return ~np.isin(split.fingerprints, _seen(classifier))
    return ~np.isin(split.fingerprints, np.concatenate(list(classifier.fingerprints.values())))


def _among(split: Split, classifier: Classifier, name: str) -> np.ndarray:
    return np.isin(split.fingerprints, classifier.fingerprints.get(name, np.empty(0, np.uint64)))
