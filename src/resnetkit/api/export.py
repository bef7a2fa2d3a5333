"""`resnet export`: a file to deploy, written only after it has passed its checks."""

import sys
import textwrap
from dataclasses import dataclass
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from resnetkit.api.loading import Model, load
from resnetkit.api.training_data import open_for
from resnetkit.data import DataOptions, Preprocessing
from resnetkit.data.sources.options import Column, Columns
from resnetkit.inference.export.state_dict import write_state_dict
from resnetkit.inference.prediction.confidence import DEFAULT_THRESHOLDS, Thresholds
from resnetkit.inference.weights import require_finite
from resnetkit.support.console import ConsoleProgress
from resnetkit.support.errors import UserError, import_extra
from resnetkit.support.files import atomic, refuse_existing
from resnetkit.support.progress import Progress, importing

if TYPE_CHECKING:
    from resnetkit.inference.export.int8 import Comparison

MAX_DROP = 0.02

ONNX_USAGE = """
    import io, json
    import numpy as np
    import onnxruntime
    from PIL import Image, ImageCms, ImageOps

    photo = ImageOps.exif_transpose(Image.open("photo.jpg"))
    profile = photo.info.get("icc_profile", b"")
    if photo.mode.startswith("I"):  # 12 or 16 bits
        values = np.asarray(photo)
        photo = Image.fromarray(np.uint8(values / (4095 if values.max() < 4096 else 65535) * 255 + 0.5))
    if photo.mode != "CMYK":
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    if profile[16:20] == (b"CMYK" if photo.mode == "CMYK" else b"RGB "):
        srgb = ImageCms.createProfile("sRGB")
        photo = ImageCms.profileToProfile(photo, io.BytesIO(profile), srgb, outputMode="RGB")
    images = np.asarray(photo.convert("RGB"){to_grey})[None{grey_axis}]
"""
ONNX_VALUES_USAGE = """
    import json
    import imagecodecs
    import numpy as np
    import onnxruntime

    values = np.atleast_3d(imagecodecs.imread("scan.tif"))  # as measured: the graph holds their range
    images = np.float32(values[..., :3] if values.shape[2] >= 3 else values[..., [0, 0, 0]])[None]
"""
ONNX_BANDS_USAGE = """
    import json
    import imagecodecs
    import numpy as np
    import onnxruntime

    values = np.atleast_3d(imagecodecs.imread("scan.tif"))  # as measured: the graph holds their range
    images = np.{kind}(values if values.shape[2] == {channels} else np.moveaxis(values, 0, 2))[None]
"""
ONNX_RUN = """
    session = onnxruntime.InferenceSession({path!r})
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    {outputs} = session.run(None, {{"images": images}})
    print({answer}, unsure[0])
"""
ONNX_ANSWERS = {  # by the last output before `unsure`
    "probabilities": "classes[probabilities[0].argmax()], probabilities[0].max()",
    "label": "classes[label[0]], probabilities[0, label[0]]",
    "labels": "[name for name, present in zip(classes, labels[0]) if present]",
    "values": "dict(zip(classes, values[0].tolist()))",
    "intervals": "dict(zip(classes, values[0].tolist())), intervals[0].tolist()",
}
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
    difference: float | None = (
        None  # the largest in a probability or value, between the float graph and the model
    )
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

    `int8` takes its ranges from `data`, and is refused if it loses more than `max_drop` of accuracy there.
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
        name, classes = write_state_dict(classifier, path), classifier.classes
        listed = (
            list(classes) if len(classes) <= 30 else f"{len(classes):,}, as in resnetkit.load(MODEL).classes"
        )
        facts = {"name": name, "count": len(classes), "p": classifier.preprocessing, "classes": listed}
        usage = _usage(TORCHVISION_USAGE, path, **facts)
        if ends := classifier.preprocessing.own_range:
            usage += (
                f"\n# Before the mean comes off, the value {ends[0]:g} becomes 0 and {ends[1]:g} becomes 1"
            )
        usage += f"\n# How to read the outputs: {classifier.task}"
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
    outputs = output_names(classifier)
    facts = {"outputs": ", ".join(outputs), "answer": ONNX_ANSWERS[outputs[-2]]}
    usage = _usage(_reading(classifier.preprocessing) + ONNX_RUN, path, **facts)
    return Exported(path, kind, path.stat().st_size, usage, difference, comparison)


def _reading(preprocessing: Preprocessing) -> str:
    """The lines that turn a file into the graph's input."""
    channels, has_range = preprocessing.channels, preprocessing.own_range is not None
    if channels == 3 and has_range:
        return ONNX_VALUES_USAGE
    if has_range or channels not in (1, 3):
        return ONNX_BANDS_USAGE.format(kind="float32" if has_range else "uint8", channels=channels)
    return ONNX_USAGE.format(
        to_grey='.convert("L")' * (channels == 1), grey_axis=", ..., None" * (channels == 1)
    )


def _usage(template: str, path: Path, **facts: Any) -> str:
    return textwrap.dedent(template).strip().format(path=str(path), **facts)
