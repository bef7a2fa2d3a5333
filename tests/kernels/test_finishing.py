"""Calls without gradients, where a convolution also does its batch norm, shortcut and ReLU."""

import copy
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from resnetkit.acceleration import accelerate, freeze
from resnetkit.kernels import finishing
from resnetkit.kernels.convolution import convolution_kernel
from resnetkit.models.blocks import Bottleneck, PreActBlock, ResidualBlock
from tests.kernels.recording import rewritten
from tests.kernels.reference import TOLERANCE, error, randomised


def network(block=ResidualBlock, width=12, stride=2, stem=3):
    wide = width * block.expansion
    projection = nn.Sequential(nn.Conv2d(width, wide, 1, stride), nn.BatchNorm2d(wide))
    first = nn.Conv2d(3, width, stem, 1 + stem // 4, stem // 2), nn.BatchNorm2d(width), nn.ReLU()
    return randomised(
        nn.Sequential(*first, block(width, width, stride, projection), block(wide, width))
    ).eval()


@torch.no_grad()
def assert_agrees(fast, x, model=None):
    exact, launches = copy.deepcopy(model or fast.original).double(), convolution_kernel.launches
    assert error(fast(x), exact(x.double())) < TOLERANCE
    assert convolution_kernel.launches > launches


@settings(max_examples=30)
@given(
    block=st.sampled_from([ResidualBlock, Bottleneck, PreActBlock]),
    shape=st.tuples(st.integers(1, 5), st.just(3), st.integers(2, 20), st.integers(2, 20)),
    width=st.integers(1, 34),
    stride=st.integers(1, 2),
    stem=st.integers(1, 7),
    threads=st.sampled_from([1, 2, 16]),
)
def test_any_block_twice(block, shape, width, stride, stem, threads):
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    model = network(block, width, stride, stem)
    with torch.no_grad():
        fast = rewritten(model, torch.randn(shape))
    for _ in range(2):
        assert_agrees(fast, torch.randn(shape), model)


def test_a_call_like_the_last_is_not_prepared_again():
    fast = accelerate(network())
    assert_agrees(fast, torch.randn(2, 3, 9, 9))
    with mock.patch.object(finishing, "plan", wraps=finishing.plan) as planned:
        assert_agrees(fast, torch.randn(2, 3, 9, 9))
    assert planned.call_count == 1  # the stem, whose input is the caller's


CHANGES = {
    "weights in place": lambda block: block.conv1.weight.data.mul_(-2),
    "new weights": lambda block: setattr(block.conv1.weight, "data", torch.randn(12, 12, 3, 3)),
    "transposed weights": lambda block: setattr(block.conv1.weight, "data", block.conv1.weight.data.mT),
    "channels-last": lambda block: block.to(memory_format=torch.channels_last),
    "a bias": lambda block: setattr(block.conv2, "bias", nn.Parameter(torch.randn(12))),
    "statistics in place": lambda block: block.bn1.running_mean.add_(1),
    "new statistics": lambda block: setattr(block.bn2, "running_var", torch.rand(12) + 3),
    "epsilon": lambda block: setattr(block.bn1, "eps", 2.0),
    "one norm in training": lambda block: block.bn2.train(),
    "padding": lambda block: (
        setattr(block.conv1, "padding", (2, 2)),
        setattr(block.conv2, "padding", (0, 0)),
    ),
    "threads": lambda _: torch.set_num_threads(3),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_calls_is_seen(change):
    fast, x = accelerate(network()), torch.randn(4, 3, 12, 12)
    assert_agrees(fast, x)
    CHANGES[change](fast.original[-1])
    for _ in range(2):
        assert_agrees(fast, x)
    assert_agrees(fast, torch.randn(3, 3, 7, 16))


def test_frozen_depthwise_weights_of_any_layout():
    model, x = nn.Sequential(nn.Conv2d(3, 16, 1), nn.Conv2d(16, 16, 3, groups=16)), torch.randn(2, 3, 8, 8)
    model[1].weight.data = model[1].weight.data.mT
    frozen = freeze(model)
    for _ in range(3):
        assert_agrees(frozen, x, model)
        torch.full((16, 1, 3, 3), torch.nan)  # It takes the place of any copy that the call has freed.


def test_an_earlier_result_is_not_overwritten():
    fast = accelerate(network(width=16))
    with torch.inference_mode():
        first = fast(torch.randn(1, 3, 8, 8).contiguous(memory_format=torch.channels_last))
        kept = first.clone()
        fast(torch.randn(1, 3, 8, 8))
    assert torch.equal(first, kept)


@pytest.mark.parametrize("other", [(1, 8, 1, 1), (8, 5, 5), (2, 8, 5, 5)])
@pytest.mark.parametrize("order", ["branch first", "branch second", "into the other"])
def test_any_tensor_may_be_added(other, order):
    class Adds(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.other = nn.Conv2d(8, 8, 3, padding=1), nn.Parameter(torch.randn(other))

        def forward(self, x):
            before = self.other * 2 if order != "into the other" else self.other + x
            if order == "into the other":
                alias = before
                before += self.conv(x)
                return alias
            return self.conv(x) + before if order == "branch first" else (before + self.conv(x)).relu()

    assert_agrees(accelerate(Adds()), torch.randn(2, 8, 5, 5))
