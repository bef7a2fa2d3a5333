"""From a classifier to a graph that has passed its checks, in float32 or in int8."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from onnx import ModelProto

from resnetkit.data import Dataset, Split
from resnetkit.data.images.decoding import decode_levels
from resnetkit.inference.classifier import Classifier
from resnetkit.inference.evaluation.splits import choose_split, unseen
from resnetkit.inference.export.checking import check
from resnetkit.inference.export.graph import finished, network_graph
from resnetkit.inference.export.int8 import Comparison, compare, quantised
from resnetkit.inference.prediction.confidence import Thresholds
from resnetkit.support.errors import UserError
from resnetkit.support.progress import SILENT, Progress

RANGE_PICTURES = 64  # from which the quantiser takes each layer's range
SCORED_PICTURES = 2000
CHECKED_PICTURES = 8
BATCH = 8


class Made(NamedTuple):
    graph: ModelProto
    difference: float  # the largest in a probability or value, between the float graph and the model
    comparison: Comparison | None = None  # of int8 with float


def make_graph(
    classifier: Classifier,
    thresholds: Thresholds,
    dataset: Dataset | None,
    max_drop: float | None,
    progress: Progress,
) -> Made:
    """`dataset` adds real pictures to the check. With `max_drop` too, the graph is int8 and loses no more."""
    with progress.task("Exporting"):
        network = network_graph(classifier, thresholds)
        whole = finished(network, classifier, thresholds)
    with progress.task("Checking in ONNX Runtime"):
        difference = check(whole, classifier, thresholds, _real_pictures(dataset) if dataset else ())
    if dataset is None or max_drop is None:
        return Made(whole, difference)

    with progress.task("Quantising"):
        batches = list(_batches(classifier, _first_split(dataset).sample(RANGE_PICTURES), "Reading", SILENT))
        small = finished(quantised(network, batches), classifier, thresholds)
    name, scored, labels = _pictures_to_score(classifier, dataset, progress)
    compared = _batches(classifier, scored, "Comparing", progress)
    return Made(small, difference, compare((whole, small), classifier, compared, labels, name, max_drop))


def _first_split(dataset: Dataset) -> Split:
    """The training pictures, if there are any."""
    if not dataset.splits:
        raise UserError(f"{dataset.name} has no readable pictures.")
    return next(iter(dataset.splits.values()))


def _real_pictures(dataset: Dataset) -> Iterator[np.ndarray]:
    split = _first_split(dataset).sample(CHECKED_PICTURES)
    store = dataset.store
    for row in split.rows.tolist():
        if store.format.is_plain:  # A large photo is reduced as it is decoded.
            image = store.image(row).convert("L" if store.format.channels == 1 else "RGB")
            yield np.atleast_3d(np.asarray(image))[None]
        else:
            yield np.ascontiguousarray(decode_levels(store.images[row], store.format))[None]


def _pictures_to_score(
    classifier: Classifier, dataset: Dataset, progress: Progress
) -> tuple[str, Split, np.ndarray | None]:
    """What `evaluate` would score, with the labels if they are the model's."""
    labelled = True
    try:
        dataset = classifier.labelling(dataset, progress)
    except UserError:
        labelled = False
        progress.note(
            "These are not the model's classes, so int8 is judged by how many answers stay the same."
        )
    name, split = choose_split(classifier, dataset)
    if len(indices := unseen(classifier, split)) == 0:
        name, indices = "train", np.arange(len(split))
    split = split.subset(indices).sample(SCORED_PICTURES)
    return name, split, np.asarray(split.labels) if labelled else None


def _batches(
    classifier: Classifier, split: Split, description: str, progress: Progress
) -> Iterator[np.ndarray]:
    pictures = split.pictures(classifier.preprocessing, progress)
    with progress.task(description, len(split), "images") as advance:
        for start in range(0, len(split), BATCH):
            batch = np.ascontiguousarray(pictures[start : start + BATCH])
            yield batch
            advance(len(batch))
