"""`resnet export`: a file to deploy, written only after it has passed its checks."""

import sys
from dataclasses import dataclass
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from resnetkit.api.loading import Model, load
from resnetkit.api.training_data import open_for
from resnetkit.data import DataOptions
from resnetkit.data.sources.options import Column, Columns
from resnetkit.inference.export.state_dict import write_state_dict
from resnetkit.inference.export.usage import onnx_usage, torchvision_usage
from resnetkit.inference.prediction.confidence import DEFAULT_THRESHOLDS, Thresholds
from resnetkit.inference.weights import require_finite
from resnetkit.support.console import ConsoleProgress
from resnetkit.support.errors import UserError, import_extra
from resnetkit.support.files import atomic, refuse_existing
from resnetkit.support.progress import Progress, importing

if TYPE_CHECKING:
    from resnetkit.inference.export.int8 import Comparison

MAX_DROP = 0.02


@dataclass(frozen=True)
class Exported:
    path: Path
    format: str  # "onnx", "onnx-int8" or "torchvision"
    bytes: int
    usage: str  # a few lines of Python that use the file
    difference: float | None = None  # the largest in any output, between the float graph and the model
    comparison: Comparison | None = None  # of int8 with float


def export(
    model: Model,
    out: str | PathLike[str],
    *,
    int8: bool = False,
    data: Any = None,
    file_column: Column | None = None,
    label_column: Columns | None = None,
    class_depth: int | None = None,
    max_drop: float = MAX_DROP,
    threshold: float | None = None,
    familiarity: float = DEFAULT_THRESHOLDS.familiarity,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Exported:
    """Write ONNX if `out` ends in .onnx, or a state dict for torchvision if it ends in .pt or .pth.

    `int8` takes its ranges from `data`, and is refused if it loses more than `max_drop` of its score there.
    """
    progress, path = progress or ConsoleProgress(), Path(out)
    thresholds = Thresholds(threshold, familiarity)
    options = DataOptions(file_column, label_column, class_depth)
    if data is None:
        options.refuse("an export without --data")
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
        if sys.version_info >= (3, 15) and not find_spec("onnxruntime"):
            raise UserError(
                "Exporting to ONNX needs Python 3.14, because ONNX Runtime has no build for a later one yet."
            )
        with importing(progress, "ONNX"):
            for package in ("onnx", "onnxruntime", "onnxscript"):
                import_extra(package, "onnx", "Exporting to ONNX")

    classifier = load(model, device="cpu", progress=progress)
    require_finite(classifier.network.state_dict(), "The model")
    if not as_onnx:
        usage = torchvision_usage(classifier, write_state_dict(classifier, path), path)
        return Exported(path, "torchvision", path.stat().st_size, usage)

    with importing(progress, "ONNX"):
        from resnetkit.inference.export.building import make_graph
        from resnetkit.inference.export.graph import output_names

    dataset = None if data is None else open_for(classifier, data, options, progress)
    graph, difference, comparison = make_graph(
        classifier, thresholds, dataset, max_drop if int8 else None, progress
    )
    with atomic(path) as partial:
        partial.write_bytes(graph.SerializeToString())
    kind = "onnx-int8" if int8 else "onnx"
    usage = onnx_usage(classifier.preprocessing, output_names(classifier), path)
    return Exported(path, kind, path.stat().st_size, usage, difference, comparison)
