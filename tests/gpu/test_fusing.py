"""The fused layers against PyTorch's own in float64. Without a GPU, Triton interprets them on the CPU."""

from copy import deepcopy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

import resnetkit as rk

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
pytest.importorskip("triton")

from resnetkit.gpu.fusing import Fused  # noqa: E402
from resnetkit.gpu.layers import batch_norm, whiten_and_convolve  # noqa: E402
from resnetkit.gpu.switches import exactly  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::RuntimeWarning")


def assert_near(ours, exact, tolerance):
    assert ours.shape == exact.shape
    assert (ours.double() - exact).norm() <= tolerance * exact.norm() + 1e-5


def check_norm(shape, pool, adds, relu, dtype=torch.float32, tolerance=1e-4, offset=0.0):
    torch.manual_seed(0)
    norm = nn.BatchNorm2d(shape[1], momentum=0.3).to(DEVICE)
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    exact_norm = deepcopy(norm).double()
    x = (torch.randn(shape, device=DEVICE) + offset).to(dtype)
    shortcut, d_out = (torch.randn_like(F.max_pool2d(x, 1 + pool)) for _ in range(2))
    ours = [tensor.clone().requires_grad_() for tensor in (x, shortcut)]
    exact = [tensor.double().requires_grad_() for tensor in (x, shortcut)]

    out = batch_norm(ours[0], norm, ours[1] if adds else None, pool, relu)
    expected = exact_norm(F.max_pool2d(exact[0], 1 + pool)) + adds * exact[1]
    expected = expected.relu() if relu else expected
    out.backward(d_out)
    expected.backward(d_out.double())

    assert out.dtype == dtype
    assert_near(out, expected, tolerance)
    leaves = [*ours[: 1 + adds], *norm.parameters()], [*exact[: 1 + adds], *exact_norm.parameters()]
    for mine, theirs in zip(*leaves, strict=True):
        assert_near(mine.grad, theirs.grad, tolerance)
    for mine, theirs in zip(norm.buffers(), exact_norm.buffers(), strict=True):
        assert_near(mine, theirs.double(), 1e-5)


@settings(max_examples=12)
@given(
    st.tuples(st.integers(3, 5), st.sampled_from([3, 16, 72]), st.integers(2, 7), st.integers(2, 7)),
    st.booleans(),
    st.booleans(),
    st.booleans(),
)
def test_batch_norm_with_its_neighbours(shape, pool, adds, relu):
    check_norm(shape, pool, adds, relu)


def test_a_large_mean_does_not_drown_the_variance():
    check_norm((4, 3, 5, 5), False, False, False, offset=1000.0, tolerance=1e-3)


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a CUDA GPU, and --gpu")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("pool", "adds"), [(True, False), (False, True), (False, False)])
def test_large_maps_in_half_precision(dtype, pool, adds):
    check_norm((701, 160, 15, 14), pool, adds, True, dtype, tolerance=6e-3)


@pytest.mark.parametrize("pool", [False, True])
def test_nan_is_not_hidden(pool):
    x = torch.randn(2, 3, 4, 4, device=DEVICE)
    x[1, 2, 3, 3] = torch.nan
    out = batch_norm(x, nn.BatchNorm2d(3).to(DEVICE), None, pool, True)
    assert out[:, 2].isnan().all() and out[:, :2].isfinite().all()


@settings(max_examples=6)
@given(st.integers(1, 3), st.integers(1, 9), st.integers(1, 9))
def test_the_whitening_stem(count, height, width):
    network = rk.create("resnet-quick").to(DEVICE)
    images = torch.randn(count, 3, height, width, device=DEVICE)
    with exactly(images.device):
        out = whiten_and_convolve(images, network.pad, network.whiten, network.layer1.conv)
    assert_near(out, network.double().layer1.conv(network.stem(images.double())), 1e-5)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("resnet-quick", {"widths": (4, 8), "layers": (1, 1)}),
        ("resnet8", {"stochastic_depth": 0.0}),
        ("preact11", {}),
        ("resnet50d", {"widths": (4, 4), "layers": (1, 1), "stem_width": 8}),
    ],
)
def test_a_fused_network_learns_as_the_plain_one_does(name, options):
    torch.manual_seed(0)
    network = rk.create(name, num_classes=3, **options).to(DEVICE)
    exact, fused = deepcopy(network).double(), Fused(network)
    images = torch.randn(3, 3, 8, 8, device=DEVICE)
    with exactly(images.device):
        logits, expected = fused(images), exact(images.double())
        for output in logits, expected:
            output.square().sum().backward()
        assert_near(logits, expected, 1e-4)
        for mine, theirs in zip(fused.parameters(), exact.parameters(), strict=True):
            if theirs.requires_grad:
                assert_near(mine.grad, theirs.grad, 2e-3)
        assert_near(fused.eval()(images), exact.eval()(images.double()), 1e-4)
