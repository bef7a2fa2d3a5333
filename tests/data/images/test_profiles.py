"""Colour profiles, held against the arithmetic of the colour spaces."""

import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

from resnetkit.data import Preprocessing, decode, open_dataset
from resnetkit.inference.export.usage import onnx_usage
from tests.data.making import encoded, photo, pixels_of

# From linear RGB to XYZ under D50.
SRGB = np.array([[0.4361, 0.3851, 0.1431], [0.2225, 0.7169, 0.0606], [0.0139, 0.0971, 0.7141]])
P3 = np.array([[0.5151, 0.2920, 0.1571], [0.2412, 0.6922, 0.0666], [-0.0011, 0.0419, 0.7841]])
ADOBE = np.array([[0.6097, 0.2053, 0.1492], [0.3111, 0.6257, 0.0632], [0.0195, 0.0609, 0.7446]])
SHOWN = np.asarray(photo(4, (32, 24))) // 4 * 3 + 40


def profile(matrix):
    """ICC version 2, with a gamma of 2."""
    columns = {b"wtpt": matrix.sum(1), b"rXYZ": matrix[:, 0], b"gXYZ": matrix[:, 1], b"bXYZ": matrix[:, 2]}
    tags = {name: b"XYZ " + bytes(4) + (xyz * 2**16).astype(">i4").tobytes() for name, xyz in columns.items()}
    tags |= dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), struct.pack(">4s4xIH6x", b"curv", 1, 512))
    table = [struct.pack(">4sII", name, 216 + 20 * place, 20) for place, name in enumerate(tags)]
    header = bytearray(128)
    header[:4], header[8], header[12:24], header[36:40] = (356).to_bytes(4), 2, b"mntrRGB XYZ ", b"acsp"
    return b"".join([header, len(tags).to_bytes(4), *table, *tags.values()])


def stored_in(matrix):
    linear = ((SHOWN / 255 + 0.055) / 1.055) ** 2.4
    return Image.fromarray(np.uint8(np.sqrt(linear @ np.linalg.solve(matrix, SRGB).T) * 255 + 0.5))


@pytest.mark.parametrize("matrix", [P3, ADOBE], ids=["p3", "adobe"])
@pytest.mark.parametrize(
    ("mode", "kind"), [("RGB", "JPEG"), ("RGB", "PNG"), ("RGBA", "PNG"), ("RGB", "TIFF"), ("RGB", "WEBP")]
)
def test_a_wide_colour_space_becomes_srgb_once(matrix, mode, kind):
    options = {"JPEG": {"quality": 100, "subsampling": 0}, "WEBP": {"lossless": True}}.get(kind, {})
    image = decode(encoded(stored_in(matrix).convert(mode), kind, icc_profile=profile(matrix), **options))
    assert (
        np.abs(np.asarray(image, int) - SHOWN).mean()
        < 1.5
        < np.abs(np.int64(stored_in(matrix)) - SHOWN).mean()
    )
    assert decode(image).tobytes() == image.tobytes()


def test_an_iphones_heic(tmp_path):
    heif = pytest.importorskip("pillow_heif").from_pillow(stored_in(P3))
    heif.save(tmp_path / "a.heic", icc_profile=profile(P3), quality=-1, chroma=444)
    assert np.abs(np.asarray(decode(tmp_path / "a.heic"), int) - SHOWN).mean() < 1.5


@pytest.mark.parametrize(
    "content",
    [ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), b"junk", profile(P3)[:150]],
    ids=["srgb", "junk", "cut"],
)
def test_srgb_and_damaged_profiles_change_nothing(content):
    assert np.array_equal(decode(encoded(Image.fromarray(SHOWN), icc_profile=content)), SHOWN)


def test_training_sees_the_converted_colours_and_knows_the_picture_as_before(tmp_path):
    for name, options in (("plain", {}), ("tagged", {"icc_profile": profile(P3)})):
        (tmp_path / name).mkdir()
        stored_in(P3).save(tmp_path / name / "a.png", **options)
    dataset = open_dataset(tmp_path)
    assert np.array_equal(pixels_of(dataset, "train"), [stored_in(P3), decode(tmp_path / "tagged/a.png")])
    assert len(set(dataset.train.fingerprints)) == 1


def test_the_manuals_onnx_example_decodes_alike(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[3] / "docs/deployment.md").read_text(encoding="utf-8")
    lines = onnx_usage(Preprocessing((8, 8)), ["probabilities", "unsure"], Path("a")).split("session =")[0]
    assert lines in manual
    monkeypatch.chdir(tmp_path)
    exif, clear = Image.Exif(), stored_in(P3).convert("RGBA")
    exif[0x0112] = 6
    clear.putalpha(photo(5, clear.size).convert("L"))
    for content in (
        encoded(stored_in(P3), "JPEG", icc_profile=profile(P3), exif=exif),
        encoded(clear, icc_profile=profile(P3)),
        encoded(clear.convert("L"), icc_profile=profile(P3)),
        encoded(clear.quantize(16), "GIF"),
        encoded(stored_in(P3).convert("CMYK"), "JPEG"),
        *(encoded(Image.fromarray(SHOWN[..., 0].astype("u2") * gain)) for gain in (2, 16, 257)),
    ):
        Path("photo.jpg").write_bytes(content)
        exec(lines.replace("import onnxruntime", ""), names := {})
        assert np.abs(names["images"][0].astype(int) - decode(content)).max() <= 1
