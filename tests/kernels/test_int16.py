"""Convolutions that multiply in int16, against float64 PyTorch."""

import copy
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import resnetkit as rk
from resnetkit.kernels import planning
from resnetkit.kernels.processor import HAS_INT16
from tests.kernels.reference import error, randomised
from tests.kernels.test_convolution import only_scheme

pytestmark = pytest.mark.skipif(not HAS_INT16, reason="only x86-64 with AVX2 multiplies in int16")
ROUNDED, LIMIT = 1e-5, 1e-3  # An error below the first would show that float32 ran.


@pytest.fixture(autouse=True)
def wherever_it_fits():
    planning.plan.cache_clear()
    with mock.patch.multiple(planning, INT16_GAIN=100, ROUNDING=0, WORTH_A_THREAD=0):
        yield
    planning.plan.cache_clear()


def in_int16(layer):
    return rk.accelerate(layer, precision="int16", capture=False)


def errors(layer, x, scale=1.0):
    """Of the output, the input's gradient and the weights' gradient, where the output's has that scale."""
    found, gradient = [], None
    for model, dtype in (in_int16(layer), torch.float32), (copy.deepcopy(layer).double(), torch.float64):
        given = x.to(dtype, copy=True).requires_grad_()
        out = model(given)
        gradient = torch.randn(out.shape) * scale if gradient is None else gradient
        found.append((out, *torch.autograd.grad(out, (given, model.weight), gradient.to(dtype))))
    assert all(ours.isfinite().all() for ours in found[0])  # `max` would overlook a NaN.
    return [
        float(((ours - exact).norm() / exact.norm()).detach()) for ours, exact in zip(*found, strict=True)
    ]


@settings(max_examples=60)
@given(
    batch=st.integers(1, 9),
    channels=st.tuples(*[st.integers(16, 70) | st.integers(250, 300)] * 2),
    size=st.tuples(st.integers(2, 12), st.integers(2, 12)),
    kernel=st.just(3) | st.integers(1, 4),
    stride=st.integers(1, 2),
    scheme=st.integers(0, 5),
    threads=st.sampled_from([1, 2, 5]),
)
def test_any_layer(batch, channels, size, kernel, stride, scheme, threads):
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    layer = nn.Conv2d(*channels, kernel, stride, kernel // 2, bias=False)
    x = torch.randn(batch, channels[0], *size)
    with only_scheme(scheme):
        found = errors(layer, x)
        frozen = rk.freeze(layer, precision="int16", capture=False)
        assert torch.equal(frozen(x), in_int16(layer)(x))
    assert found[0] > ROUNDED and max(found) < LIMIT


@pytest.mark.parametrize(("kernel", "stride"), [(1, 2), (2, 3)])
def test_pixels_that_a_stride_skips_get_no_gradient(kernel, stride):
    layer = nn.Conv2d(256, 256, kernel, stride, bias=False)
    assert max(errors(layer, torch.randn(4, 256, 8, 8))) < LIMIT


@pytest.mark.parametrize(("groups", "stride"), [(2, 1), (4, 2), (16, 1)])
def test_grouped(groups, stride):
    layer, x = nn.Conv2d(128, 256, 3, stride, 1, groups=groups, bias=False), torch.randn(3, 128, 9, 9)
    found = errors(layer, x)
    assert min(found) > ROUNDED and max(found) < LIMIT
    assert torch.equal(rk.freeze(layer, precision="int16")(x), in_int16(layer)(x))


def with_outliers(x):
    return x * torch.where(torch.rand_like(x) < 1e-3, 1e4, 1.0)


def mostly_zero(x):
    x[1:], x[:, :20] = 0, 0
    return x


@pytest.mark.parametrize("scheme", [0, -1], ids=["direct", "winograd"])
@pytest.mark.parametrize(
    ("change", "scale"),
    [
        (torch.relu, 1.0),
        (with_outliers, 1.0),
        (mostly_zero, 1.0),
        (torch.ones_like, 1.0),
        (torch.relu, 1e-28),
        (lambda x: x * 1e25, 1e-20),
    ],
    ids=["activated", "outliers", "zeros", "constant", "tiny gradients", "huge"],
)
def test_awkward_values(change, scale, scheme):
    layer = nn.Conv2d(256, 64, 3, padding=1, bias=False)
    with only_scheme(scheme):
        assert max(errors(layer, change(torch.randn(12, 256, 14, 14)), scale)) < LIMIT


def test_the_largest_sum_does_not_overflow():
    layer = nn.Conv2d(512, 32, 1, bias=False)
    nn.init.ones_(layer.weight)
    x = torch.ones(2, 512, 3, 3)
    x[1, 1:] = 0
    assert error(in_int16(layer)(x), layer(x)) < LIMIT
    assert not in_int16(layer)(x * 0).any()


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_what_is_not_finite_shows(value):
    layer, x = nn.Conv2d(32, 32, 3, padding=1), torch.randn(2, 32, 8, 8)
    x[0, 3, 4, 4] = value
    out = in_int16(layer)(x)
    assert not out[0, :, 4, 4].isfinite().any() and out[1].isfinite().all()
    out.sum().backward()
    assert not layer.weight.grad[:, 3].isfinite().all()


def test_a_pictures_answer_does_not_depend_on_its_batch():
    with mock.patch.multiple(planning, INT16_GAIN=1.6, ROUNDING=3.0):
        model = randomised(rk.ResNet(rk.Bottleneck, [1, 1, 1], widths=[32, 128, 256]))
        model.avgpool = model.fc = nn.Identity()  # PyTorch's own operators do depend on it
        frozen, x = rk.freeze(model, precision="int16"), torch.randn(9, 3, 40, 40)
        together = frozen(x)
        assert torch.equal(together, torch.cat([frozen(part) for part in x.split([1, 2, 6])]))
    assert ROUNDED < error(together, model.eval()(x)) < 5 * LIMIT


def test_an_unknown_precision_is_refused():
    with pytest.raises(rk.UserError, match="Did you mean int16"):
        rk.accelerate(nn.Conv2d(1, 1, 1), precision="int8")
