"""Quantises the graph with ONNX Runtime's tools, and measures what that costs."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from resnetkit.data.images.ranges import Range
from resnetkit.inference.export.checking import Runtime
from resnetkit.inference.export.graph import RESIZED, quietly
from resnetkit.inference.export.rounding import with_rounded_filters
from resnetkit.support.errors import UserError

LEAST_AGREEMENT = 0.75


@dataclass(frozen=True)
class Measurement:
    bytes: int
    images_per_second: float
    accuracy: float | None  # None if the pictures' classes are not the model's
    unsure: float


@dataclass(frozen=True)
class Comparison:
    split: str
    total: int
    agreement: float  # the share of pictures to which both give the same label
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
    batches: Iterable[np.ndarray],
    labels: np.ndarray | None,
    split: str,
    value_range: Range | None,
) -> Comparison:
    """Run the float and the int8 model on each batch in turn, so that both meet the same load."""
    runtimes = [Runtime(model, value_range) for model in models]
    answers = [[(p.argmax(1), unsure) for p, unsure in (run(batch) for run in runtimes)] for batch in batches]
    predicted, unsure = np.concatenate(answers, axis=2).swapaxes(0, 1)
    measured = [
        Measurement(
            model.ByteSize(),
            float(np.median(runtime.rates)),
            None if labels is None else float((said == labels).mean()),
            float(doubted.mean()),
        )
        for model, runtime, said, doubted in zip(models, runtimes, predicted, unsure, strict=True)
    ]
    return Comparison(split, predicted.shape[1], float((predicted[0] == predicted[1]).mean()), *measured)


def require_faithful(comparison: Comparison, max_drop: float) -> None:
    """Refuse a collapse. One picture is always forgiven, since in a small set it is several points."""
    before, after = comparison.float32.accuracy, comparison.int8.accuracy
    advice = "so nothing was written.\nExport it without --int8"
    if before is not None and after is not None and before - after > max(max_drop, 1.5 / comparison.total):
        raise UserError(
            f"In int8 the accuracy falls from {before:.1%} to {after:.1%}, {advice}, or raise --max-drop."
        )
    if comparison.agreement < min(LEAST_AGREEMENT, 1 - max_drop):
        raise UserError(f"In int8 only {comparison.agreement:.1%} of the labels stay the same, {advice}.")
