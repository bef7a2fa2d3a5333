import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn

from resnetkit.kernels.batch_norm import fitting_kernel
from resnetkit.kernels.pooling import pooling_kernel
from tests.kernels.reference import assert_matches_float64, randomised

shapes = st.tuples(st.integers(2, 7), st.integers(1, 40), st.integers(2, 30), st.integers(2, 30))
pairs = st.tuples(st.integers(1, 4), st.integers(1, 4))


@settings(max_examples=60)
@given(
    shape=shapes,
    kernel=pairs,
    stride=pairs,
    padded=st.booleans(),
    norm=st.booleans(),
    threads=st.integers(1, 3),
)
def test_max_pool(shape, kernel, stride, padded, norm, threads):
    assume(padded or (shape[2] >= kernel[0] and shape[3] >= kernel[1]))
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    pool = nn.MaxPool2d(kernel, stride, tuple(size // 2 * padded for size in kernel))
    model = nn.Sequential(nn.BatchNorm2d(shape[1]), nn.ReLU(), pool) if norm else pool
    assert_matches_float64(randomised(model), torch.randn(shape, requires_grad=True), pooling_kernel)


@settings(max_examples=60)
@given(
    shape=shapes,
    momentum=st.sampled_from([0.1, 0.9, None]),
    flags=st.tuples(*[st.booleans()] * 3),
    mean=st.sampled_from([0.0, -100.0]),
    threads=st.integers(1, 3),
)
def test_batch_norm_alone(shape, momentum, flags, mean, threads):
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    affine, tracked, training = flags
    norm = randomised(nn.BatchNorm2d(shape[1], 1e-3, momentum, affine, tracked)).train(training)
    for _ in range(2):
        norm.zero_grad()
        assert_matches_float64(norm, (torch.randn(shape) + mean).requires_grad_(), fitting_kernel)


@pytest.mark.parametrize("pool", [(2,), (3, 2, 1), ((3, 2), 1, (1, 0)), (2, 2, 0, False, False)])
@pytest.mark.parametrize("channels", [1, 20])
def test_average_pool(pool, channels):
    model = randomised(nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU(), nn.AvgPool2d(*pool)))
    assert_matches_float64(model, torch.randn(3, channels, 9, 20, requires_grad=True))


@pytest.mark.parametrize("scale", [0.0, -1.0])
def test_pool_after_a_scale_that_is_not_positive(scale):
    model = nn.Sequential(nn.BatchNorm2d(4), nn.MaxPool2d(3, 2, 1))
    nn.init.constant_(model[0].weight, scale)
    assert_matches_float64(model, torch.randn(3, 4, 9, 9), pooling_kernel)
