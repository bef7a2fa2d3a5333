import json
from dataclasses import asdict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from resnetkit import UserError
from resnetkit.data import Preprocessing
from resnetkit.data.images.preprocessing import suggest
from tests.data.making import photo


@given(st.integers(20, 300), st.integers(20, 300))
def test_a_centre_crop_is_torchvisions(width, height):
    from torchvision import transforms

    image = photo(width, (width, height))
    ours = Preprocessing((56, 56), "crop", 0.875, "bicubic")
    resize = transforms.Resize(64, transforms.InterpolationMode.BICUBIC)
    steps = [
        resize,
        transforms.CenterCrop(56),
        transforms.ToTensor(),
        transforms.Normalize(ours.mean, ours.std),
    ]
    result = ours.normalise(ours.load(image)[None])
    assert result.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(
        result[0],
        transforms.Compose(steps)(image),
        atol=0.04 if max(width, height) > 10 * min(width, height) else 1e-5,
        rtol=0,
    )


@pytest.mark.parametrize("size", [(100, 1500), (1500, 100), (480, 640)])
def test_the_edge_of_a_photo_is_seen(size):
    image = Image.new("RGB", size[::-1])
    image.paste("white", (0, 0, 40, 40))
    preprocessing = suggest(size)
    assert preprocessing.load(image)[2, 2].tolist() == [255] * 3
    assert 0.7 < (preprocessing.size[0] / preprocessing.size[1]) / (size[0] / size[1]) < 1.4


def test_a_mean_image_and_the_round_trip_through_json():
    mean = np.random.default_rng(0).random((2, 3, 3))
    before = Preprocessing((2, 3), std=(1, 2, 4), mean_image=tuple(mean.ravel()))
    after = Preprocessing(**json.loads(json.dumps(asdict(before))))
    assert after == before
    result = after.normalise(np.full((1, 2, 3, 3), 255, np.uint8))[0].permute(1, 2, 0)
    np.testing.assert_allclose(result, (1 - mean) / [1, 2, 4], atol=1e-6)


@pytest.mark.parametrize(
    "wrong", [{"size": (0, 4)}, {"std": (1, 0, 1)}, {"fit": "pad"}, {"crop_fraction": 2}]
)
def test_wrong_fields_are_refused(wrong):
    with pytest.raises(UserError):
        Preprocessing(**{"size": (4, 4)} | wrong)


def test_a_small_size_is_made_from_the_whole_of_a_large_photo(tmp_path):
    coarse = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    Image.fromarray(coarse).resize((1600, 1200)).save(tmp_path / "large.jpg")
    expected = Image.open(tmp_path / "large.jpg").resize((32, 32), Image.Resampling.BILINEAR)
    assert np.array_equal(Preprocessing(size=(32, 32)).load(tmp_path / "large.jpg"), expected)
