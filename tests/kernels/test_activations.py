import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import resnetkit as rk
from resnetkit.kernels.passes import reading_kernel
from tests.kernels.recording import rewritten
from tests.kernels.reference import TOLERANCE, assert_matches_float64, error, randomised

ACTIVATIONS = [
    nn.ReLU6(),
    nn.LeakyReLU(),
    nn.LeakyReLU(-0.3),
    nn.LeakyReLU(True),  # meant as `inplace`, but it is a slope of 1
    nn.Hardswish(),
    nn.SiLU(),
    nn.GELU(),
    nn.GELU("tanh"),
]


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_every_value_and_slope(activation):
    special = torch.tensor([0, 6, 3, -3, 1e-20, -1e-20, 100, -100, 1e12, -1e12])
    x = torch.cat([torch.linspace(-20, 20, 4086), special]).view(1, 16, 16, 16).requires_grad_()
    model, exact = nn.Sequential(nn.MaxPool2d(1), activation), x.detach().double().requires_grad_()
    launches = reading_kernel.launches
    ours, expected = rewritten(model, x)(x), model(exact)
    assert reading_kernel.launches > launches
    slopes = torch.autograd.grad([ours.sum(), expected.sum()], [x, exact])
    torch.testing.assert_close(ours.double(), expected, rtol=1e-6, atol=1e-6)
    torch.testing.assert_close(slopes[0].double(), slopes[1], rtol=1e-6, atol=1e-6)
    spoilt = x.detach().index_fill(1, torch.tensor(0), torch.nan).index_fill(1, torch.tensor(1), torch.inf)
    assert not rewritten(model, x)(spoilt)[0, :2].isfinite().any() or isinstance(activation, nn.ReLU6)
    assert rewritten(model, x)(spoilt)[0, 0].isnan().all()


class Mixed(nn.Module):
    """An activation before each kind of reader, with two readers, after a shortcut, and after another."""

    def __init__(self, width, activation, stride):
        super().__init__()

        def unit(inputs, kernel, stride=1, groups=1):
            layer = nn.Conv2d(inputs, width, kernel, stride, kernel // 2, groups=groups, bias=False)
            return nn.Sequential(layer, nn.BatchNorm2d(width))

        self.stem, self.single, self.full = unit(3, 3), unit(width, 1, stride), unit(width, 3)
        self.depthwise, self.last = unit(width, 3, stride, width), nn.Conv2d(width, width, 1)
        self.activation, self.pool = activation, nn.MaxPool2d(2, 1)

    def forward(self, x):
        act = self.activation
        x = act(self.stem(x))
        x = act(self.full(act(self.depthwise(x))) + self.single(x))
        return self.pool(act(act(self.last(x))))


@settings(max_examples=25)
@given(
    activation=st.sampled_from(ACTIVATIONS[-3:]),  # At a kink, rounding may pick either slope.
    width=st.integers(2, 34),
    size=st.tuples(st.integers(5, 12), st.integers(5, 12)),
    stride=st.integers(1, 2),
    training=st.booleans(),
    threads=st.sampled_from([1, 3]),
)
def test_among_other_layers(activation, width, size, stride, training, threads):
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    model, x = randomised(Mixed(width, activation, stride)).train(training), torch.randn(3, 3, *size)
    assert_matches_float64(model, x)
    with torch.no_grad():
        fast = rewritten(model.eval(), x)
        for pictures in x, -x:
            assert error(fast(pictures), model(pictures)) < TOLERANCE


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("width", [3, 16, 21])
def test_linear_layers_on_a_map(width, bias):
    first, second, third = (nn.Linear(*pair, bias) for pair in [(width, 40), (40, 9), (9, width)])
    model = nn.Sequential(first, nn.GELU(), second, nn.SiLU(), nn.Tanh(), third)
    x = torch.randn(2, width, 5, 6).permute(0, 2, 3, 1)
    assert_matches_float64(model, x.requires_grad_())
    with torch.no_grad():
        assert_matches_float64(model, x)
        assert rewritten(model, x)(x).is_contiguous()


def test_captured_in_place():
    layers = nn.ReLU6(True), nn.LeakyReLU(0.2, True), nn.Hardswish(True), nn.SiLU(True), nn.GELU()
    model = nn.Sequential(*(each for layer in layers for each in (nn.Conv2d(8, 8, 1), layer)))
    fast, x = rk.accelerate(copy.deepcopy(model)), 9 * torch.randn(2, 8, 5, 5)
    for each in fast, model:
        each(x).square().sum().backward()
    assert fast.coverage.fused == {"convolution": 5} | dict.fromkeys(
        ["relu6", "leaky_relu", "hardswish", "silu", "gelu"], 1
    )
    for ours, expected in zip(fast.parameters(), model.parameters(), strict=True):
        assert error(ours.grad, expected.grad) < TOLERANCE
