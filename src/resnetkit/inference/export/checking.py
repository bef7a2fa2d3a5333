"""Runs an exported graph in ONNX Runtime, and holds it against the classifier that it came from."""

import time
from collections.abc import Iterable

import numpy as np
import onnx
import onnxruntime
import torch
from PIL import Image

from resnetkit.data.images.ranges import Range
from resnetkit.inference.classifier import Classifier
from resnetkit.inference.export.graph import resizing_graph
from resnetkit.inference.prediction.confidence import Thresholds
from resnetkit.support.errors import UserError
from resnetkit.support.threads import thread_quota
from resnetkit.tasks.base import Reading

TOLERANCE = 0.01  # on the scale of the network's outputs
PIXEL_TOLERANCE = 1.0  # levels, on average: two resizers round differently


class Runtime:
    """An ONNX model on the CPU, for levels. One that takes a `value_range` gets them in that."""

    def __init__(self, model: onnx.ModelProto, value_range: Range | None = None) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_quota()
        options.log_severity_level = 3
        options.add_session_config_entry("session.force_spinning_stop", "1")  # leave the cores to others
        self.session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        self.value_range = value_range
        self.rates: list[float] = []  # pictures a second, of each batch

    def __call__(self, pictures: np.ndarray) -> list[np.ndarray]:
        """The outputs for a batch."""
        if self.value_range:
            black, white = self.value_range
            pictures = (black + pictures * ((white - black) / 255)).astype(np.float32)
        started = time.perf_counter()
        outputs = self.session.run(None, {self.session.get_inputs()[0].name: pictures})
        self.rates.append(len(pictures) / (time.perf_counter() - started))
        return outputs

    def answers(self, pictures: np.ndarray) -> tuple[Reading, np.ndarray]:
        """The task's reading of a batch, and which of its pictures are unsure."""
        *outputs, unsure = self(pictures)
        names = (output.name for output in self.session.get_outputs())
        return dict(zip(names, map(torch.from_numpy, outputs), strict=False)), unsure


def check(
    model: onnx.ModelProto, classifier: Classifier, thresholds: Thresholds, real: Iterable[np.ndarray] = ()
) -> float:
    """The largest difference in a probability or value, or an error if the graph is not the classifier.

    Its resizing is held against Pillow's, and its answers against the classifier's for those same pixels. The
    batches are made-up pictures of several shapes and counts, and then the `real` ones.
    """
    preprocessing, task = classifier.preprocessing, classifier.task
    postprocessor = classifier.postprocessor(thresholds)
    run, resize = (
        Runtime(graph, preprocessing.own_range) for graph in (model, resizing_graph(preprocessing))
    )
    height, width, channels = preprocessing.shape
    shapes = [(3, height, width), (1, 2 * height + 1, 3 * width), (2, height + 9, max(width - 5, 1))]
    worst = 0.0
    for pictures in [
        *(_made_up(*shape, channels).astype(preprocessing.pixel_format.dtype) for shape in shapes),
        *real,
    ]:
        (resized,) = resize(pictures)
        pillows = np.stack([preprocessing.resize(picture) for picture in pictures])
        _require(
            np.abs(resized.astype(float) - pillows).mean() <= PIXEL_TOLERANCE, "resize as the model does"
        )

        scores = classifier.scorer.score(resized)
        if not scores.logits.isfinite().all():
            raise UserError("The model's own answers are not finite numbers, so nothing was written.")
        verdict = postprocessor(scores.logits, scores.descriptors)
        expected, (found, unsure) = verdict.reading, run.answers(pictures)
        gap = (task.unsquashed(found) - task.unsquashed(expected)).abs().max()
        _require(gap <= TOLERANCE, "give the model's answers")
        on_a_threshold = 1
        _require((unsure != verdict.unsure.numpy()).sum() <= on_a_threshold, "doubt what the model doubts")
        for name in expected:
            if expected[name].is_floating_point():
                worst = max(worst, float((found[name] - expected[name]).abs().max()))
            else:
                _require((found[name] != expected[name]).sum() <= on_a_threshold, "decide as the model does")
    return worst


def _require(holds: object, what: str) -> None:
    if not holds:
        raise UserError(f"In ONNX Runtime the exported graph does not {what}, so nothing was written.")


def _made_up(count: int, height: int, width: int, channels: int) -> np.ndarray:
    """Patches of colour with some grain: enough structure that a wrong crop, mirror or filter shows."""
    random = np.random.default_rng(height * width)
    coarse = random.integers(16, 240, (count * channels, 5, 7), np.uint8)
    planes = [
        np.asarray(Image.fromarray(one).resize((width, height), Image.Resampling.BILINEAR)) for one in coarse
    ]
    smooth = np.reshape(planes, (count, channels, height, width)).transpose(0, 2, 3, 1)
    return (smooth + random.integers(-16, 16, smooth.shape)).astype(np.uint8, order="C")
