"""The ONNX graph: from decoded pictures of any one size to the task's answers and `unsure`."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import onnx
import onnx.parser
import torch
from torch import Tensor, nn

from resnetkit.data import Preprocessing
from resnetkit.inference.classifier import Classifier
from resnetkit.inference.prediction.confidence import Thresholds
from resnetkit.inference.prediction.scoring import Scorer, evaluating
from resnetkit.inference.weights import LUMA
from resnetkit.support.errors import UserError
from resnetkit.support.plain import plain

FORMAT = 2
OPSET = 18  # the first whose Resize has Pillow's antialiasing
INPUT, RESIZED = "images", "resized"

# Pillow's filters in ONNX's terms.
_FILTERS = {"bilinear": 'mode = "linear"', "bicubic": 'mode = "cubic", cubic_coeff_a = -0.5'}
_STRETCH = "scaled_size = Identity (size)", "fitted = Identity (scaled)"
_TO_GREY = f"""
    values = Cast <to = 1> ({INPUT})
    three = Constant <value_ints = [3]> ()
    colours = Expand (values, three)
    luma = Constant <value = float[3, 1] {{{", ".join(map(str, LUMA))}}}> ()
    grey = MatMul (colours, luma)
    rounded = Round (grey)
    pixels = Cast <to = 2> (rounded)
"""


class _Deployed(nn.Module):
    """The very code that `predict` runs, on stock operators."""

    def __init__(self, classifier: Classifier, thresholds: Thresholds) -> None:
        super().__init__()
        self.scorer = Scorer(classifier.network, classifier.preprocessing, classifier.views)
        self.postprocessor = classifier.postprocessor(thresholds)

    def forward(self, pictures: Tensor) -> tuple[Tensor, ...]:
        scores = self.scorer(pictures)
        verdict = self.postprocessor(scores.logits, scores.descriptors)
        return *verdict.reading.values(), verdict.unsure


def output_names(classifier: Classifier) -> list[str]:
    return [*classifier.task.read(torch.zeros(1, len(classifier.classes))), "unsure"]


def network_graph(classifier: Classifier, thresholds: Thresholds) -> onnx.ModelProto:
    """The graph for pictures that already have the network's size."""
    deployed = _Deployed(classifier, thresholds)
    example = torch.zeros(
        2,
        *classifier.preprocessing.shape,
        dtype=torch.float32 if classifier.preprocessing.deep else torch.uint8,
    )
    try:
        with evaluating(deployed), quietly():
            program = torch.onnx.export(
                deployed,
                (example,),
                input_names=[RESIZED],
                output_names=output_names(classifier),
                dynamic_shapes=({0: "batch"},),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(f"PyTorch cannot turn this model into ONNX: {cause}") from error
    assert program is not None
    model = program.model_proto
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")  # stack traces, with the paths of this machine
    return model


def finished(network: onnx.ModelProto, classifier: Classifier, thresholds: Thresholds) -> onnx.ModelProto:
    """`network` with resizing in front, and with what a user of the file needs to know as its metadata."""
    front = resizing_graph(classifier.preprocessing)
    front.ir_version = network.ir_version
    front = onnx.compose.add_prefix(front, "resize/", rename_inputs=False, rename_outputs=False)
    front.graph.node[-1].output[0] = front.graph.output[0].name = "resize/output"
    model = onnx.compose.merge_models(front, network, [("resize/output", RESIZED)], producer_name="resnetkit")
    facts = {
        "resnetkit_format": FORMAT,
        "task": classifier.task,
        "classes": classifier.classes,
        "preprocessing": classifier.preprocessing,
        "views": classifier.views,
        "calibrated": classifier.calibration is not None,
        "thresholds": replace(thresholds, probability=classifier.postprocessor(thresholds).least_probability),
    }
    onnx.helper.set_model_props(model, {key: json.dumps(plain(value)) for key, value in facts.items()})
    model.graph.name = classifier.architecture.name if classifier.architecture else "classifier"
    kind = "float32 values of" if classifier.preprocessing.own_range else "uint8"
    channels = (
        "1 or 3" if _takes_colour_as_grey(classifier.preprocessing) else classifier.preprocessing.channels
    )
    model.doc_string = f"Takes {kind} upright pictures (batch, height, width, {channels})."
    model.graph.doc_string = model.doc_string
    return model


def resizing_graph(preprocessing: Preprocessing) -> onnx.ModelProto:
    """`Preprocessing.load` in ONNX's own syntax, for a height and width that are known only at run time."""
    height, width, channels = preprocessing.shape
    before, after = _STRETCH if preprocessing.fit == "stretch" else _crop(preprocessing)
    resize = f"Resize <{_FILTERS[preprocessing.interpolation]}, antialias = 1, exclude_outside = 1>"
    kind, to_levels = "uint8", f"pixels = Identity ({INPUT})"
    given_channels = "channels" if _takes_colour_as_grey(preprocessing) else channels
    if _takes_colour_as_grey(preprocessing):
        to_levels = _TO_GREY
    elif preprocessing.own_range:
        kind, to_levels = "float", _to_levels(*preprocessing.own_range, preprocessing.deep)
    # Bytes cannot leave their range, but a bicubic filter takes floats past it.
    levels, kept = (
        ("float", "Clip (fitted, lowest, highest)") if preprocessing.deep else ("uint8", "Identity (fitted)")
    )
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": {OPSET}]>
        resizing ({kind}[batch, height, width, {given_channels}] {INPUT})
        => ({levels}[batch, {height}, {width}, {channels}] {RESIZED}) {{
            size = Constant <value_ints = [{height}, {width}]> ()
            {to_levels}
            planes = Transpose <perm = [0, 3, 1, 2]> (pixels)
            {before}
            leading = Shape <end = 2> (planes)
            scaled_shape = Concat <axis = 0> (leading, scaled_size)
            scaled = {resize} (planes, , , scaled_shape)
            {after}
            kept = {kept}
            {RESIZED} = Transpose <perm = [0, 2, 3, 1]> (kept)
        }}
    """)


def _takes_colour_as_grey(preprocessing: Preprocessing) -> bool:
    """Whoever deploys a model of photos need not know that they happened to be grey."""
    return preprocessing.channels == 1 and not preprocessing.own_range


def _to_levels(black: float, white: float, deep: bool) -> str:
    """The steps from values in this range to levels. NaN is black."""
    return f"""
        black = Constant <value_float = {black:.9e}> ()
        gain = Constant <value_float = {255 / (white - black):.9e}> ()
        lowest = Constant <value_float = 0.0> ()
        highest = Constant <value_float = 255.0> ()
        has_light = Greater ({INPUT}, black)
        above_black = Sub ({INPUT}, black)
        light = Where (has_light, above_black, lowest)
        levels = Mul (light, gain)
        clipped = Min (levels, highest)
        {"" if deep else "rounded = Round (clipped)"}
        pixels = {"Identity (clipped)" if deep else "Cast <to = 2> (rounded)"}
    """


def _crop(preprocessing: Preprocessing) -> tuple[str, str]:
    """The steps to the smallest size of the picture's shape that covers the crop, and those to its centre."""
    cover_height, cover_width = preprocessing.cover
    before = f"""
        cover = Constant <value_ints = [{cover_height}, {cover_width}]> ()
        cover_swapped = Constant <value_ints = [{cover_width}, {cover_height}]> ()
        given_height = Shape <start = 1, end = 2> ({INPUT})
        given_width = Shape <start = 2, end = 3> ({INPUT})
        given = Concat <axis = 0> (given_height, given_width)
        given_swapped = Concat <axis = 0> (given_width, given_height)
        product = Mul (cover_swapped, given)
        in_proportion = Div (product, given_swapped)
        scaled_size = Max (cover, in_proportion)
    """
    after = f"""
        spare = Sub (scaled_size, size)
        spare_float = Cast <to = 1> (spare)
        half = Constant <value_float = 0.5> ()
        margin = Mul (spare_float, half)
        whole_margin = {"Round" if preprocessing.crop_rounding == "nearest" else "Floor"} (margin)
        start = Cast <to = 7> (whole_margin)
        end = Add (start, size)
        axes = Constant <value_ints = [2, 3]> ()
        fitted = Slice (scaled, start, end, axes)
    """
    return before, after


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter and the quantiser talk about their own insides. The check afterwards is what counts."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
