"""The few lines of Python that use an exported file."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from resnetkit.data import Preprocessing
from resnetkit.inference.classifier import Classifier

LISTED_CLASSES = 30

READ_PHOTO = """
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
    images = np.asarray(photo.convert("RGB"))[None]
"""
READ_VALUES = """
    import json
    import imagecodecs
    import numpy as np
    import onnxruntime

    values = np.atleast_3d(imagecodecs.imread("scan.tif"))  # as measured: the graph holds their range
    images = np.{kind}({bands})[None]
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
    # Input: {p.size[1]}x{p.size[0]} pixels ({p.fit}, {p.interpolation}), mean {mean}, std {std}
    # Classes: {classes}
    # How resnetkit reads the outputs: {task}
"""


def onnx_usage(preprocessing: Preprocessing, outputs: Sequence[str], path: Path) -> str:
    channels, has_range = preprocessing.channels, preprocessing.own_range is not None
    reading = READ_PHOTO
    if has_range or channels not in (1, 3):
        bands = f"values if values.shape[2] == {channels} else np.moveaxis(values, 0, 2)"
        if channels == 3:
            bands = "values[..., :3] if values.shape[2] >= 3 else values[..., [0, 0, 0]]"
        reading = READ_VALUES.format(kind="float32" if has_range else "uint8", bands=bands)
    running = ONNX_RUN.format(path=str(path), outputs=", ".join(outputs), answer=ONNX_ANSWERS[outputs[-2]])
    return textwrap.dedent(reading + running).strip()


def torchvision_usage(classifier: Classifier, name: str, path: Path) -> str:
    classes, preprocessing = classifier.classes, classifier.preprocessing
    many = f"{len(classes):,}, as in resnetkit.load(MODEL).classes"
    usage = textwrap.dedent(TORCHVISION_USAGE).format(
        name=name,
        count=len(classes),
        path=str(path),
        p=preprocessing,
        mean=(preprocessing.mean * 3)[:3],
        std=(preprocessing.std * 3)[:3],
        classes=list(classes) if len(classes) <= LISTED_CLASSES else many,
        task=classifier.task,
    )
    if ends := preprocessing.own_range:
        usage += f"# Before the mean comes off, the value {ends[0]:g} becomes 0 and {ends[1]:g} becomes 1"
    return usage.strip()
