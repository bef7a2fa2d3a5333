"""Pictures of more than 8 bits: one range for a data set and its model, and a fixed rule without one."""

import io
from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import resnetkit as rk
from resnetkit.data import Preprocessing, decode, open_dataset
from resnetkit.data.images.ranges import common_range
from tests.data.making import Notes, encoded, photo, pixels_of

RAMP = np.linspace(0, 1, 24 * 32).reshape(24, 32)


def tiff(values, **options):
    tifffile.imwrite(buffer := io.BytesIO(), values, **options)
    return buffer.getvalue()


def grey(source, value_range=None):
    return np.asarray(decode(source, value_range=value_range), float)[..., 0]


def exposures(levels, dtype, count=24, side=8, black=0):
    """Noise whose classes differ only in brightness."""
    labels = np.arange(count) % len(levels)
    noise = np.random.default_rng(count).uniform(0.5, 1, (count, side, side))
    return (black + noise * np.array(levels)[labels, None, None]).astype(dtype), labels


def as_files(root, images, labels):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (root / str(label)).mkdir(parents=True, exist_ok=True)
        (root / str(label) / f"{number:03}.tif").write_bytes(tiff(image))
    return root


@pytest.mark.parametrize(
    ("dtype", "black", "peak", "white"),
    [
        ("u2", 0, 250, 4095),
        ("u2", 0, 1100, 4095),
        ("u2", 0, 5000, 65535),
        ("i2", -1024, 1500, 3071),
        ("i8", 0, 100, 255),
        ("u4", 0, 3000, 4095),
        ("f4", 0, 0.3, 1),
        ("f2", 0, 200, 255),
        ("f8", 0, 40000, 65535),
        ("f4", -30, 5, 5),
    ],
)
@pytest.mark.parametrize("hot", [False, True])
def test_the_fixed_rule_and_a_hot_pixel(dtype, black, peak, white, hot):
    values = (black + RAMP * (peak - black)).astype(dtype)
    expected = (values.astype(float) - black) / (white - black) * 255
    if hot:
        values[5, 5] = 30000 if dtype == "i2" else 65500
        expected[5, 5] = 255
    assert np.abs(grey(tiff(values)) - expected).max() <= 0.51


def test_light_brighter_than_white_is_white():
    assert np.abs(grey(tiff(np.float32(RAMP * 1.3))) - (RAMP * 1.3).clip(max=1) * 255).max() <= 0.51


@pytest.mark.parametrize(
    ("dtype", "black", "levels"),
    [
        ("u2", 0, (1000, 4000)),
        ("u2", 0, (3000, 12000)),
        ("u2", 29000, (200, 800)),
        ("i2", -1000, (500, 2000)),
        ("f4", 0, (0.01, 0.04)),
        ("f4", 0, (0.9, 200)),
        ("f4", 280, (8, 32)),
        ("i4", 0, (10**5, 4 * 10**5)),
    ],
)
@pytest.mark.parametrize("form", ["arrays", "files", "list"])
def test_a_set_has_one_range_and_its_model_decodes_alike(tmp_path, dtype, black, levels, form):
    images, labels = exposures(levels, dtype, black=black)
    images[:, 3, 3] = black + 3 * levels[1] if dtype == "i2" else black + 5 * levels[1]  # a hot pixel
    order = np.argsort(labels, kind="stable")
    images, labels = images[order], labels[order]
    source = {"arrays": (images, labels), "list": (list(images), labels)}.get(form)
    dataset = open_dataset(source or as_files(tmp_path, images, labels))
    low, high = dataset.preprocessing.value_range
    pixels = pixels_of(dataset, "train")
    assert np.abs(pixels[..., 0] - ((images - low) / (high - low)).clip(0, 1) * 255).max() <= 1e-3
    dark, bright = (np.median(pixels[labels == label]) for label in (0, 1))
    assert dark + 30 < bright < 255
    assert np.array_equal([dataset.preprocessing.load(image) for image in images], pixels)
    assert any("more than 8 bits" in note for note in dataset.notes)


def test_only_training_pictures_choose_the_range_and_a_model_brings_its_own(tmp_path):
    dim, bright = exposures((100, 1000), "u2"), exposures((1000, 60000), "u2")
    assert open_dataset({"train": dim, "test": bright}).preprocessing.value_range == (0, 1023)
    folder, model = as_files(tmp_path, *dim), Preprocessing((8, 8))
    for value_range, white in (((0, 1023), 1023), ((0, 2000), 2000), (None, 4095)):  # all with one cache
        for source in (folder, dim):
            found = pixels_of(open_dataset(source, replace(model, value_range=value_range)), "train")
            assert found.mean() == pytest.approx(dim[0].mean() / white * 255, abs=0.1)


def test_a_rare_class_counts_and_one_frame_of_glare_does_not():
    images, labels = exposures([500] * 299 + [4000], "u2", count=900)
    labels = labels // 299
    assert open_dataset((images, labels)).preprocessing.value_range == (0, 4095)
    images, labels = exposures((500, 1000), "u2", count=60)
    images[0] = 65535
    assert open_dataset((images, labels)).preprocessing.value_range == (0, 1023)


def test_a_stray_deep_picture_sets_no_range(tmp_path):
    images, labels = exposures((100, 200), "u1")
    as_files(tmp_path, [images[0].astype("u2") * 20, *images[1:]], labels)
    assert open_dataset(tmp_path).preprocessing.value_range is None


@pytest.mark.parametrize("trained_on", [lambda x: x / 255, np.float32, np.int64])
def test_ordinary_photos_are_the_same_however_they_are_written(trained_on):
    photos = np.stack([np.asarray(photo(seed, (8, 8))) // 2 for seed in range(6)])
    dataset = open_dataset((trained_on(photos), np.arange(6) % 2))
    assert np.array_equal(pixels_of(dataset, "train"), photos) and not dataset.notes
    for given_as in (photos[0], photos[0] / 255, np.float32(photos[0]), np.int32(photos[0])):
        assert np.array_equal(dataset.preprocessing.load(given_as), photos[0])


@given(st.floats(-1e4, 1e4), st.floats(1e-2, 1e5), st.booleans())
def test_a_range_holds_the_data_and_leaves_it_a_quarter_of_the_levels(low, span, whole):
    low, high = (round(low), round(low + span) + 1) if whole else (low, low + span)
    black, white = common_range([(low, high)], whole)
    slack = 0.1 * (white - black)
    assert black - slack <= low and high <= white + slack and high - low >= (white - black) / 4 - whole


def test_a_run_its_predictions_and_its_onnx_file_agree(tmp_path):
    train, test = (exposures((1000, 4000), "u2", count, black=20000) for count in (48, 12))
    options = {"widths": (8, 8, 8), "epochs": 12, "batch_size": 8, "accelerate": False, "flip": False}
    run = rk.train({"train": train, "test": test}, out=tmp_path / "run", progress=Notes(), **options)
    assert run.accuracy == rk.evaluate(run, as_files(tmp_path / "files", *test)).accuracy == 1
    answers = rk.load(run).predict(list(test[0]))
    assert [answer.index for answer in answers] == test[1].tolist()

    pytest.importorskip("onnxruntime")
    usage = rk.export(run, tmp_path / "model.onnx", int8=False, data={"train": train}).usage
    for image, answer in zip(test[0][:2], answers, strict=False):
        (path := tmp_path / "scan.tif").write_bytes(tiff(image))
        exec(usage.replace('"scan.tif"', repr(str(path))), names := {})
        assert names["probabilities"][0, answer.index] == pytest.approx(answer.probability, abs=1e-4)


COLOUR = np.asarray(photo(3, (32, 24)))
DEEP = (COLOUR * (4095 / 255)).round().astype("u2")
OPAQUE = np.full((24, 32, 1), 65535, "u2")
PLANES = np.moveaxis(DEEP, 2, 0)
WAYS = {
    "png with alpha": lambda: imagecodecs.png_encode(np.dstack([DEEP, OPAQUE])),
    "jpeg 2000": lambda: imagecodecs.jpeg2k_encode(DEEP, reversible=True),
    "lossless jpeg": lambda: imagecodecs.jpeg8_encode(DEEP, lossless=True, bitspersample=12),
    "float": lambda: tiff(np.float32(COLOUR / 255), photometric="rgb", compression="zlib", predictor=True),
    "double": lambda: tiff(COLOUR / 255, photometric="rgb", byteorder=">"),
    "tiled lzw": lambda: tiff(DEEP, photometric="rgb", compression="lzw", tile=(16, 16)),
    "bigtiff": lambda: tiff(DEEP, photometric="rgb", bigtiff=True, compression="zstd"),
    "planar": lambda: tiff(PLANES, photometric="rgb", planarconfig="separate"),
    "signed": lambda: tiff(DEEP.astype("i2"), photometric="rgb"),
    "grey with extras": lambda: tiff(DEEP, photometric="minisblack", planarconfig="contig"),
    "8-bit with extras": lambda: tiff(COLOUR, photometric="minisblack", planarconfig="contig"),
    "near infrared": lambda: tiff(np.dstack([DEEP, DEEP[..., 0]]), photometric="rgb", extrasamples=[0]),
    "13 bands": lambda: tiff(
        np.dstack([DEEP] * 5)[..., :13], photometric="minisblack", planarconfig="contig"
    ),
    "alpha": lambda: tiff(np.dstack([DEEP, OPAQUE]), photometric="rgb", extrasamples=[2]),
    "imagej": lambda: tiff(np.stack([PLANES, PLANES // 2]), imagej=True, metadata={"axes": "ZCYX"}),
    "8-bit imagej": lambda: tiff(np.moveaxis(COLOUR, 2, 0), imagej=True, metadata={"axes": "CYX"}),
    "ome": lambda: tiff(np.stack([PLANES, PLANES // 2], 1), ome=True, metadata={"axes": "CZYX"}),
    "turned": lambda: tiff(np.rot90(DEEP), photometric="rgb", extratags=[(274, "H", 1, 6)]),
    "8-bit jpeg 2000": lambda: tiff(COLOUR, photometric="rgb", compression="jpeg2000"),
}


@pytest.mark.parametrize("way", WAYS)
def test_one_picture_in_every_scientific_form(way):
    assert np.array_equal(decode(WAYS[way]()), COLOUR)


@pytest.mark.parametrize("way", WAYS)
def test_half_of_such_a_file_is_no_picture(way):
    content = WAYS[way]()
    with pytest.raises(rk.UserError, match="cut off"):
        decode(content[: len(content) // 3])


def test_what_a_tiffs_header_says_of_its_values():
    for white in (4095, 65535):
        inverted = tiff((RAMP * white).round().astype("u2"), photometric="miniswhite")
        assert np.abs(grey(inverted) - 255 * (1 - RAMP)).max() < 0.6
    assert grey(tiff(np.full((8, 8), 1023, "u2"), bitspersample=10)).min() == 255
    for gap, tags in ((-9999, []), (-3.4e38, []), (77, [(42113, "s", 0, "77")])):
        values = np.float32(RAMP)
        values[:12] = gap
        assert (
            np.abs(grey(tiff(values, extratags=tags)) - 255 * RAMP * (values != np.float32(gap))).max() < 0.6
        )


def test_deep_transparency_lies_over_white():
    half = np.broadcast_to(np.array([20000, 32768], "u2"), (4, 4, 2)).copy()
    assert grey(imagecodecs.png_encode(half)).max() == round((20000 / 257 + 255) / 2)
    premultiplied = tiff(half, photometric="minisblack", planarconfig="contig", extrasamples=[1])
    assert grey(premultiplied).max() == round(20000 / 257 + 255 / 2)


def test_bands_that_are_not_used_are_mentioned():
    assert any("13 bands" in note for note in open_dataset(([WAYS["13 bands"]()] * 2, [0, 1])).notes)


@pytest.mark.parametrize(
    "content",
    [tiff(RAMP.astype("c8")), bytes(128) + b"DICM", imagecodecs.jpegxl_encode(COLOUR)],
    ids=["complex", "dicom", "jpeg xl"],
)
def test_a_sound_file_is_not_called_damaged(content):
    with pytest.raises(rk.UserError, match="not supported"):
        decode(content)


def test_a_pillow_image_of_16_bits_is_its_file():
    content = encoded(Image.fromarray(DEEP[..., 0]))
    assert np.array_equal(grey(Image.open(io.BytesIO(content)), (0, 8000)), grey(content, (0, 8000)))
