"""Grey stays one channel, and pictures of many bands or many bits keep them all."""

import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from resnetkit import UserError
from resnetkit.data import Augmentation, Batches, Order, open_dataset
from tests.data.making import encoded, photo, pixels_of

LABELS = np.arange(6) % 2


def stack(bands, dtype, shape=(6, 18, 20)):
    values = np.random.default_rng(bands).random((*shape, bands))
    return (values * {"u1": 255, "u2": 60000, "f4": 1}[dtype]).astype(dtype)


def tiff(values, **options):
    tifffile.imwrite(buffer := io.BytesIO(), values, **options)
    return buffer.getvalue()


def values_of(dataset):
    black, white = dataset.preprocessing.value_range or (0, 255)
    return black + pixels_of(dataset, "train").astype(float) * (white - black) / 255


FORMS = {
    "NHWC": lambda images: images,
    "NCHW": lambda images: torch.tensor(images).permute(0, 3, 1, 2),
    "list": list,
    "TIFF": lambda images: [tiff(one, photometric="minisblack", planarconfig="contig") for one in images],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("bands", "dtype"), [(2, "u1"), (3, "u2"), (4, "u1"), (4, "f4"), (13, "u2"), (16, "f4")]
)
def test_every_band_arrives_at_its_full_depth(form, bands, dtype):
    images = stack(bands, dtype)
    source = FORMS[form](images)
    dataset = open_dataset((source, LABELS))
    np.testing.assert_allclose(values_of(dataset), images, rtol=1e-6)
    np.testing.assert_array_equal(dataset.preprocessing.load(source[1]), pixels_of(dataset, "train")[1])
    assert np.array_equal(dataset.train.fingerprints, open_dataset((images, LABELS)).train.fingerprints)
    shown = np.asarray(dataset.train.image(0), float)[..., :2]
    assert np.abs(shown - pixels_of(dataset, "train")[0, ..., :2]).max() <= (25 if bands > 3 else 0.5)


def test_a_fourth_band_is_alpha_only_if_it_looks_so():
    images = stack(4, "u2")

    def channels():
        return open_dataset(([tiff(one, photometric="rgb") for one in images], LABELS)).preprocessing.channels

    assert channels() == 4
    images[..., 3] = np.where(images[..., 3] > 9000, 65535, 0)
    assert channels() == 3
    assert open_dataset((images, LABELS)).preprocessing.channels == 4  # In an array it may be a mask.
    images[..., 3] = 65535
    assert open_dataset((images, LABELS)).preprocessing.channels == 3


def test_a_faint_band_beside_bright_ones_keeps_its_sign_and_is_normalised():
    images = stack(5, "f4") * np.float32([9000, 9000, 9000, 9000, 2]) - np.float32([0, 0, 0, 0, 1])
    dataset = open_dataset((images, LABELS))
    mean, std = dataset.train.statistics()
    normalised = replace(dataset.preprocessing, mean=mean, std=std).normalise(pixels_of(dataset, "train"))
    assert np.ptp(np.asarray(dataset.train.image(0))) == 255
    faint = images[..., 4]
    np.testing.assert_allclose(normalised[:, 4], (faint - faint.mean()) / faint.std(), atol=0.02)


def test_large_pictures_are_resized_in_float_and_cached(cache):
    images = stack(5, "u2", (6, 90, 120))
    dataset = open_dataset(([FORMS["TIFF"]([one])[0] for one in images], LABELS), size=(40, 50))
    planes = torch.tensor(images / 65535 * 255).permute(0, 3, 1, 2)
    expected = functional.interpolate(planes, (40, 50), mode="bicubic", antialias=True).permute(0, 2, 3, 1)
    np.testing.assert_allclose(pixels_of(dataset, "train"), expected, atol=1e-3)
    assert sum(file.stat().st_size for file in cache.iterdir()) > 4 * expected.numel()


def test_pictures_that_differ_in_one_late_band_are_no_copies():
    images = np.repeat(stack(8, "u2")[:1], 6, axis=0)
    images[:5, 3, 3, 7] = np.arange(5)
    images[5] = images[4]
    found = open_dataset((images, LABELS)).findings()
    assert [[copy.index for copy in group] for group in found.conflicts] == [[4, 5]]


def test_a_picture_with_other_bands_is_named_and_never_cut_to_fit():
    pictures = [*stack(5, "u2")[:5], stack(3, "u2")[0]]
    assert open_dataset((pictures, LABELS)).unreadable[0].cause == "it has 3 bands, and 5 are expected"
    with pytest.raises(UserError, match="it has 5 bands"):
        open_dataset((stack(3, "u1"), LABELS)).preprocessing.load(pictures[0])
    with pytest.raises(UserError, match="1 to 16 channels"):
        open_dataset((stack(17, "u1"), LABELS))


def test_grey_stays_one_channel_unless_one_picture_has_colour(monkeypatch):
    greys = [photo(seed, (16, 16)).convert("L") for seed in range(6)]
    dataset = open_dataset((list(map(encoded, greys)), LABELS))
    assert np.array_equal(pixels_of(dataset, "train"), np.stack(greys)[..., None])
    in_rgb = open_dataset((np.stack([one.convert("RGB") for one in greys]), LABELS))
    assert np.array_equal(dataset.train.fingerprints, in_rgb.train.fingerprints)
    assert np.array_equal(dataset.train.pictures(in_rgb.preprocessing)[:], pixels_of(in_rgb, "train"))

    colour = photo(9, (16, 16))
    mixed = open_dataset(
        {"train": (greys, LABELS), "test": ([colour], [0])}
    )  # The sample has no test pictures.
    assert np.array_equal(pixels_of(mixed, "test")[0], colour)


@given(st.integers(1, 7), st.integers(0, 99))
def test_augmentation_treats_every_band_alike(bands, seed):
    grey = stack(1, "u2")
    augmentation = Augmentation("random", 3, "zeros", 5, 0.2, 0.6)

    def batch(images):
        data = open_dataset((images, LABELS))
        preprocessing = replace(
            data.preprocessing, mean=[0.5] * images.shape[3], std=[0.25] * images.shape[3]
        )
        return Batches(
            data.train.pictures(preprocessing), Order(LABELS, 6, seed), preprocessing, augmentation
        ).batch(0, 0)[0]

    torch.testing.assert_close(batch(grey.repeat(bands, axis=3)), batch(grey).expand(-1, bands, -1, -1))


def test_decoding_leaves_pillows_limits_and_the_warning_filters_alone():
    script = """
import io, warnings, numpy, PIL.Image as Image, PIL.PngImagePlugin as Png
Image.MAX_IMAGE_PIXELS = 10
state = lambda: (Image.MAX_IMAGE_PIXELS, Png.MAX_TEXT_CHUNK, list(warnings.filters))
before = state()
from resnetkit.data import decode
Image.new("RGB", (20, 20)).save(file := io.BytesIO(), "PNG")
assert decode(file.getvalue()).size == (20, 20) and state() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)
