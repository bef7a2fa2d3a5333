"""Runs an exported graph in ONNX Runtime, and holds it against the classifier that it came from."""

import time
from collections.abc import Iterable

import numpy as np
import onnx
import onnxruntime
from PIL import Image

from resnetkit.inference.classifier import Classifier
from resnetkit.inference.confidence import Judge, Thresholds
from resnetkit.inference.export.graph import OUTPUTS
from resnetkit.support.errors import UserError
from resnetkit.support.threads import thread_quota

# On the logarithms of the probabilities, so that a confident answer cannot hide a wrong graph.
TOLERANCE = 0.01
SMALLEST_PROBABILITY = 1e-12
RESIZING_TOLERANCE = 0.05  # on probabilities: two resizers may round a pixel differently


class Runtime:
    """An ONNX model on the CPU."""

    def __init__(self, model: onnx.ModelProto) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_quota()
        options.log_severity_level = 3
        options.add_session_config_entry("session.force_spinning_stop", "1")  # leave the cores to others
        self.session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        self.seconds = 0.0

    def __call__(self, pictures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities and `unsure` for a batch. The time that it took is added to `seconds`."""
        started = time.perf_counter()
        probabilities, unsure = self.session.run(OUTPUTS, {self.session.get_inputs()[0].name: pictures})
        self.seconds += time.perf_counter() - started
        return probabilities, unsure


def check(
    network: onnx.ModelProto,
    whole: onnx.ModelProto,
    classifier: Classifier,
    thresholds: Thresholds,
    real: Iterable[np.ndarray] = (),
) -> float:
    """The largest difference in a probability, or an error if it is too large.

    `network` gets the very pixels that the classifier gets, and `whole` resizes for itself. The batches are
    made-up pictures of several shapes and counts, and then the `real` ones.
    """
    run_network, run_whole = Runtime(network), Runtime(whole)
    judge = Judge(classifier.calibration, thresholds)
    height, width = classifier.preprocessing.size
    shapes = [(3, height, width), (1, 2 * height + 1, 3 * width), (2, height + 9, max(width - 5, 1))]
    worst = 0.0
    for pictures in [*(_made_up(*shape) for shape in shapes), *real]:
        resized = np.stack(
            [classifier.preprocessing.resize(Image.fromarray(picture)) for picture in pictures]
        )
        scores = classifier.scorer.score(resized)
        verdict = judge(scores.logits, scores.descriptors)
        expected = verdict.probabilities.numpy()
        if not np.isfinite(expected).all():
            raise UserError("The model's own answers are not finite numbers, so nothing was written.")
        same_pixels, unsure = run_network(resized)
        found, _ = run_whole(pictures)
        difference = float(np.abs(found - expected).max())
        logarithms = np.log(np.maximum([same_pixels, expected], SMALLEST_PROBABILITY))
        if not (
            difference <= RESIZING_TOLERANCE and np.abs(logarithms[0] - logarithms[1]).max() <= TOLERANCE
        ):
            raise UserError(
                "In ONNX Runtime the exported graph does not give the model's answers "
                f"(a probability is off by {difference:.2g}), so nothing was written."
            )
        if (unsure != verdict.unsure.numpy()).sum() > 1:  # one picture may lie on a threshold
            raise UserError(
                "The exported graph is unsure of other pictures than the model, so nothing was written."
            )
        worst = max(worst, difference)
    return worst


def _made_up(count: int, height: int, width: int) -> np.ndarray:
    """Patches of colour with some grain: enough structure that a wrong crop, mirror or filter shows."""
    random = np.random.default_rng(height * width)
    coarse = random.integers(16, 240, (count, 5, 7, 3), np.uint8)
    pictures = (Image.fromarray(one).resize((width, height), Image.Resampling.BILINEAR) for one in coarse)
    smooth = np.stack([np.asarray(picture) for picture in pictures])
    return (smooth + random.integers(-16, 16, smooth.shape)).astype(np.uint8)
