import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm

from resnetkit.models.heads import covariance_root


@pytest.mark.parametrize("channels", [1, 4, 5])
def test_it_is_scipys_root_with_every_pair_of_channels(channels):
    maps = 7 * torch.randn(1, channels, 9, 8, generator=torch.Generator().manual_seed(0))
    products = (points := maps[0].flatten(1).double().numpy()) @ points.T
    root = sqrtm(products / products.trace())
    expected = [
        root[row, (row + gap) % channels] for row in range(channels) for gap in range(channels // 2 + 1)
    ]
    np.testing.assert_allclose(covariance_root(maps)[0], expected, atol=2e-3)


def test_an_empty_map_and_half_precision_stay_finite():
    with torch.autocast("cpu", torch.bfloat16):
        assert covariance_root(torch.zeros(2, 4, 3, 3, dtype=torch.bfloat16)).eq(0).all()
