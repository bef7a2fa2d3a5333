"""`resnet export`: a file to deploy, written only after it has passed its checks."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from resnetkit.api.loading import Model, load
from resnetkit.data import Dataset, Split, open_dataset
from resnetkit.inference.classifier import Classifier
from resnetkit.inference.confidence import DEFAULT_THRESHOLDS, Thresholds
from resnetkit.inference.evaluation import unseen
from resnetkit.inference.export.state_dict import write_state_dict
from resnetkit.inference.selection import choose_split
from resnetkit.inference.weights import require_finite
from resnetkit.support.console import ConsoleProgress
from resnetkit.support.errors import UserError, import_extra
from resnetkit.support.files import atomic, refuse_existing
from resnetkit.support.progress import SILENT, Progress, importing

if TYPE_CHECKING:
    from onnx import ModelProto

    from resnetkit.inference.export.int8 import Comparison

MAX_DROP = 0.02
RANGE_PICTURES = 64  # from which the quantiser takes each layer's range
SCORED_PICTURES = 2000
CHECKED_PICTURES = 8
BATCH = 8

ONNX_USAGE = """
    import json
    import numpy as np
    import onnxruntime
    from PIL import Image, ImageOps

    session = onnxruntime.InferenceSession({path!r})
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    # Pillow's convert() ignores transparency and clips 16-bit files: flatten or scale those first.
    photo = ImageOps.exif_transpose(Image.open("photo.jpg")).convert("RGB")
    probabilities, unsure = session.run(None, {{"images": np.asarray(photo)[None]}})
    print(classes[probabilities[0].argmax()], probabilities[0].max(), unsure[0])
"""
TORCHVISION_USAGE = """
    import torch
    import torchvision

    model = torchvision.models.{name}(num_classes={count}).eval()
    model.load_state_dict(torch.load({path!r}))
    # Input: {p.size[1]}x{p.size[0]} pixels ({p.fit}, {p.interpolation}), mean {p.mean}, std {p.std}
    # Classes: {classes}
"""


@dataclass(frozen=True)
class Exported:
    path: Path
    format: str  # "onnx", "onnx-int8" or "torchvision"
    bytes: int
    usage: str  # a few lines of Python that use the file
    difference: float | None = None  # the largest in a probability, between the float graph and the model
    comparison: "Comparison | None" = None  # of int8 with float


def export(
    model: Model,
    out: str | PathLike[str],
    *,
    int8: bool = False,
    data: Any = None,
    max_drop: float = MAX_DROP,
    threshold: float = DEFAULT_THRESHOLDS.probability,
    familiarity: float = DEFAULT_THRESHOLDS.familiarity,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Exported:
    """Write ONNX if `out` ends in .onnx, or a state dict for torchvision if it ends in .pt or .pth.

    `int8` takes its ranges from `data`, and is refused if it loses more than `max_drop` of accuracy there.
    """
    progress, path = progress or ConsoleProgress(), Path(out)
    thresholds = Thresholds(threshold, familiarity)
    as_onnx = path.suffix.lower() == ".onnx"
    if not as_onnx and path.suffix.lower() not in (".pt", ".pth"):
        raise UserError(f"{path} must end in .onnx, or in .pt or .pth for a torchvision state dict.")
    if not as_onnx and (int8 or data is not None or thresholds != DEFAULT_THRESHOLDS):
        raise UserError("int8, data and thresholds are for ONNX: a state dict holds the weights alone.")
    if int8 and data is None:
        raise UserError("--int8 needs --data: pictures to set its ranges by, and to measure its accuracy on.")
    if not int8 and max_drop != MAX_DROP:
        raise UserError("--max-drop is the limit for --int8, and has no effect without it.")
    refuse_existing(path, overwrite)
    if as_onnx:
        with importing(progress, "ONNX"):
            for package in ("onnx", "onnxruntime", "onnxscript"):
                import_extra(package, "onnx", "Exporting to ONNX")

    classifier = load(model, device="cpu", progress=progress)
    require_finite(classifier.network.state_dict(), "The model")
    if not as_onnx:
        name, classes = write_state_dict(classifier, path), classifier.classes
        listed = (
            list(classes) if len(classes) <= 30 else f"{len(classes):,}, as in resnetkit.load(MODEL).classes"
        )
        facts = {"name": name, "count": len(classes), "p": classifier.preprocessing, "classes": listed}
        return Exported(path, "torchvision", path.stat().st_size, _usage(TORCHVISION_USAGE, path, **facts))

    dataset = None if data is None else open_dataset(data, classifier.preprocessing, progress)
    graph, difference, comparison = _onnx(classifier, thresholds, dataset, int8, max_drop, progress)
    with atomic(path) as partial:
        partial.write_bytes(graph.SerializeToString())
    kind = "onnx-int8" if int8 else "onnx"
    return Exported(path, kind, path.stat().st_size, _usage(ONNX_USAGE, path), difference, comparison)


def _onnx(
    classifier: Classifier,
    thresholds: Thresholds,
    dataset: Dataset | None,
    int8: bool,
    max_drop: float,
    progress: Progress,
) -> tuple["ModelProto", float, "Comparison | None"]:
    from resnetkit.inference.export.checking import check
    from resnetkit.inference.export.graph import finished, network_graph

    with progress.task("Exporting"):
        network = network_graph(classifier, thresholds)
        whole = finished(network, classifier, thresholds)
    with progress.task("Checking in ONNX Runtime"):
        splits = list(dataset.splits.values())[:1] if dataset is not None else []
        real = (
            np.asarray(s.image(i))[None] for s in splits for i in _evenly(np.arange(len(s)), CHECKED_PICTURES)
        )
        difference = check(whole, classifier, thresholds, real)
    if dataset is None or not int8:
        return whole, difference, None

    from resnetkit.inference.export.int8 import compare, quantised, require_faithful

    sample = dataset.splits.get("train") or dataset.splits.get("validation") or splits[0]
    sample = sample.sample(RANGE_PICTURES)
    with progress.task("Quantising"):
        batches = list(_batches(classifier, sample, "Reading", SILENT))
        small = finished(quantised(network, batches), classifier, thresholds)
    name, scored, labels = _pictures_to_score(classifier, dataset, progress)
    comparison = compare((whole, small), _batches(classifier, scored, "Comparing", progress), labels, name)
    require_faithful(comparison, max_drop)
    return small, difference, comparison


def _pictures_to_score(
    classifier: Classifier, dataset: Dataset, progress: Progress
) -> tuple[str, Split, np.ndarray | None]:
    """What `evaluate` would score, with the labels if they are the model's."""
    labelled = True
    try:
        dataset = dataset.with_classes(classifier.classes)
    except UserError:
        labelled = False
        progress.note(
            "These are not the model's classes, so int8 is judged by how many labels stay the same."
        )
    name, split = choose_split(classifier, dataset)
    if len(indices := unseen(classifier, split)) == 0:
        name, indices = "train", np.arange(len(split))
    split = split.subset(_evenly(indices, SCORED_PICTURES))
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


def _evenly(indices: np.ndarray, count: int) -> np.ndarray:
    return indices[np.linspace(0, len(indices) - 1, min(count, len(indices))).round().astype(int)]


def _usage(template: str, path: Path, **facts: Any) -> str:
    return textwrap.dedent(template).strip().format(path=str(path), **facts)
