"""Quantises the graph with ONNX Runtime's tools, and measures what that costs."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime import quantization

from resnetkit.inference.classifier import Classifier
from resnetkit.inference.export.checking import Runtime
from resnetkit.inference.export.graph import RESIZED, quietly
from resnetkit.inference.export.rounding import with_rounded_filters
from resnetkit.support.errors import UserError
from resnetkit.tasks import Metrics

LEAST_AGREEMENT = 0.75
_ADVICE = "so nothing was written.\nExport it without --int8"


@dataclass(frozen=True)
class Measurement:
    bytes: int
    images_per_second: float
    unsure: float
    accuracy: float | None = None  # The task has one of these three, if the pictures have the model's labels.
    mean_average_precision: float | None = None
    mean_absolute_error: float | None = None


@dataclass(frozen=True)
class Comparison:
    split: str
    total: int
    agreement: float  # int8's score if float's answers were the labels
    float32: Measurement
    int8: Measurement


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, batches: Iterable[np.ndarray]) -> None:
        # One at a time: a range is then the mean of the pictures' own, which rare peaks do not stretch.
        self.feeds = ({RESIZED: picture[None]} for batch in batches for picture in batch)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def quantised(network: onnx.ModelProto, batches: Sequence[np.ndarray]) -> onnx.ModelProto:
    """`network` in 8 bits from its first convolution to its head, with ranges that fit `batches`."""
    with tempfile.TemporaryDirectory() as folder, quietly():
        source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(with_rounded_filters(network, batches), source)
        quantization.quantize_static(
            source,
            result,
            _Reader(batches),
            nodes_to_quantize=_layers(network.graph),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            reduce_range=True,  # 7-bit weights: with 8, sums overflow on x86 processors that lack VNNI
            extra_options={"CalibMovingAverage": True, "OpTypesToExcludeOutputQuantization": ["Gemm"]},
        )
        return onnx.load(result)


def _layers(graph: onnx.GraphProto) -> list[str]:
    """The network's own nodes. Normalisation, the softmax and the test of familiarity stay in float."""
    maps: set[str] = set()
    names = [node.name for node in graph.node if node.op_type == "Gemm"]
    for node in graph.node:
        if node.op_type == "Conv" or (node.op_type in ("Relu", "Add", "MaxPool") and maps & set(node.input)):
            names.append(node.name)
            maps.update(node.output)
    return names


def compare(
    models: tuple[onnx.ModelProto, onnx.ModelProto],
    classifier: Classifier,
    batches: Iterable[np.ndarray],
    labels: np.ndarray | None,
    split: str,
    max_drop: float,
) -> Comparison:
    """Measure the float and the int8 model, and refuse a collapse.

    They take each batch in turn, so that both meet the same load.
    """
    task, runtimes = classifier.task, [Runtime(model, classifier.preprocessing.own_range) for model in models]
    answers = list(zip(*([run.answers(batch) for run in runtimes] for batch in batches), strict=True))
    readings = [{name: torch.cat([one[name] for one, _ in its]) for name in its[0][0]} for its in answers]
    unsure = [np.concatenate([doubts for _, doubts in its]) for its in answers]
    scores: list[dict[str, float]] = [{}, {}]
    if labels is not None:
        before, after = (task.metrics(reading, labels, classifier.classes) for reading in readings)
        _require_small_drop(before, after, max_drop)
        scores = [{task.metric: metrics.summary()[task.metric]} for metrics in (before, after)]
    against_float = task.metrics(readings[1], task.predicted(readings[0]), classifier.classes)
    agreement = min(against_float.qualities().values())
    if agreement < min(LEAST_AGREEMENT, 1 - max_drop):
        raise UserError(f"In int8 the answers agree with float's to only {agreement:.1%}, {_ADVICE}.")
    measured = [
        Measurement(model.ByteSize(), float(np.median(runtime.rates)), float(doubts.mean()), **score)
        for model, runtime, doubts, score in zip(models, runtimes, unsure, scores, strict=True)
    ]
    return Comparison(split, against_float.total, agreement, *measured)


def _require_small_drop(before: Metrics, after: Metrics, max_drop: float) -> None:
    """One picture is always forgiven, since in a small set it is several points."""
    for (name, was), now in zip(before.qualities().items(), after.qualities().values(), strict=True):
        if was - now > max(max_drop, 1.5 / before.total):
            raise UserError(
                f"In int8 the {name} falls from {was:.1%} to {now:.1%}, {_ADVICE}, or raise --max-drop."
            )
