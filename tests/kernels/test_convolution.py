from unittest import mock

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn

import resnetkit as rk
from resnetkit.kernels import planning, schemes
from resnetkit.kernels.pooling import pooling_kernel
from resnetkit.kernels.processor import LANES
from resnetkit.models.blocks import Bottleneck, PreActBlock, ResidualBlock
from tests.kernels.recording import rewritten
from tests.kernels.reference import assert_matches_float64, randomised

channels = st.integers(1, 40) | st.sampled_from([16, 32, 64, 96])
sides = st.integers(1, 19)
threads = st.sampled_from([1, 2, 3, 16])


def only_scheme(index, backward_index=None):
    """Take one of the schemes that fit, whether or not it is the cheapest."""
    planning.plan.cache_clear()

    def one(rows, columns, backward):
        fitting = schemes.schemes(rows, columns, backward)
        return [
            fitting[(backward_index if backward and backward_index is not None else index) % len(fitting)]
        ]

    return mock.patch.object(planning, "schemes", one)


@pytest.fixture(autouse=True)
def forget_forced_plans():
    yield
    planning.plan.cache_clear()


@settings(max_examples=180)
@given(
    batch=st.integers(1, 9),
    inputs=channels,
    outputs=channels,
    size=st.tuples(sides, sides) | st.tuples(st.integers(1, 4), st.integers(1, 4)),
    kernel=st.sampled_from([(3, 3), (3, 3), (4, 4)]) | st.tuples(st.integers(1, 7), st.integers(1, 7)),
    stride=st.just((1, 1)) | st.tuples(st.integers(1, 3), st.integers(1, 3)),
    padding=st.tuples(st.integers(0, 3), st.integers(0, 3)),
    flags=st.tuples(*[st.booleans()] * 4),
    scheme=st.integers(0, 5),
    threads=threads,
)
def test_any_convolution(batch, inputs, outputs, size, kernel, stride, padding, flags, scheme, threads):
    assume(all(side + 2 * pad >= k for side, pad, k in zip(size, padding, kernel, strict=True)))
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    bias, channels_last, input_gradient, weight_gradient = flags
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=bias)
    layer.weight.requires_grad_(weight_gradient)
    if channels_last:
        layer.to(memory_format=torch.channels_last)
    with only_scheme(scheme), mock.patch.object(planning, "WORTH_A_THREAD", 0):
        assert_matches_float64(layer, torch.randn(batch, inputs, *size, requires_grad=input_gradient))


@settings(max_examples=40)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 4), st.integers(8, 30), st.integers(8, 30)),
    kernel=st.integers(2, 8),
    stride=st.sampled_from([1, 2, 2, 3]),
    padding=st.tuples(st.integers(0, 4), st.integers(0, 4)),
    view=st.sampled_from([lambda x: x, lambda x: x.mT, lambda x: x[:1].expand_as(x)]),
    threads=threads,
)
def test_first_layer(shape, kernel, stride, padding, view, threads):
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    layer, x = nn.Conv2d(shape[1], 20, kernel, stride, padding), view(torch.randn(shape))
    assert_matches_float64(layer, x)
    frozen = rk.freeze(layer)
    for pictures in x, x.flip(2), x[:, :, :, :8]:
        torch.testing.assert_close(frozen(pictures), layer(pictures), rtol=1e-4, atol=1e-4)


@settings(max_examples=50)
@given(
    widths=st.sampled_from([(4, 4), (8, 8), (8, 4), (24, 24), (16, 32), (96, 32)]),
    groups=st.sampled_from([8, 16, 24]),
    shape=st.tuples(st.integers(2, 4), st.integers(2, 11), st.integers(2, 11)),
    kernel=st.sampled_from([1, 3, 3, 5]),
    stride=st.integers(1, 2),
    flags=st.tuples(*[st.booleans()] * 3),
    scheme=st.integers(0, 5),
    threads=threads,
)
def test_grouped(widths, groups, shape, kernel, stride, flags, scheme, threads):
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    stride = stride if widths == (96, 32) else 1
    (inputs, outputs), (channels_last, input_gradient, training) = (groups * each for each in widths), flags
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    if channels_last:
        layer.to(memory_format=torch.channels_last)
    model = randomised(nn.Sequential(layer, nn.BatchNorm2d(outputs).eval(), nn.ReLU())).requires_grad_(
        training
    )
    x = torch.randn(shape[0], inputs, *shape[1:], requires_grad=input_gradient)
    with only_scheme(scheme), mock.patch.object(planning, "WORTH_A_THREAD", 0):
        assert_matches_float64(model, x)


@settings(max_examples=60)
@given(
    shape=st.tuples(st.integers(2, 4), st.integers(2, 40) | st.just(300), sides, sides),
    kernel=st.just((3, 3)) | st.tuples(st.integers(1, 7), st.integers(1, 7)),
    stride=st.just((1, 1)) | st.tuples(st.integers(1, 3), st.integers(1, 3)),
    padding=st.tuples(st.integers(0, 3), st.integers(0, 3)),
    flags=st.tuples(*[st.booleans()] * 4),
    threads=threads,
)
def test_depthwise(shape, kernel, stride, padding, flags, threads):
    assume(all(side + 2 * pad >= k for side, pad, k in zip(shape[2:], padding, kernel, strict=True)))
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    (channels_last, pooled, input_gradient, weight_gradient), width = flags, shape[1]
    layer = nn.Conv2d(width, width, kernel, stride, padding, groups=width).requires_grad_(weight_gradient)
    if channels_last:
        layer.to(memory_format=torch.channels_last)
    model = nn.Sequential(layer)
    if pooled and min(layer(torch.zeros(shape)).shape[2:]) > 1:
        model.append(nn.MaxPool2d(2))
    with mock.patch.object(planning, "WORTH_A_THREAD", 0):
        assert_matches_float64(model, torch.randn(shape, requires_grad=input_gradient))


@settings(max_examples=60)
@given(
    shape=st.tuples(st.integers(1, 3), channels, sides, sides),
    outputs=channels,
    kernel=st.just((3, 3)) | st.tuples(st.integers(1, 4), st.integers(1, 4)),
    dilation=st.tuples(st.integers(1, 14), st.integers(2, 14)),
    padding=st.just("same") | st.tuples(st.integers(0, 20), st.integers(0, 20)),
    input_gradient=st.booleans(),
)
def test_dilated(shape, outputs, kernel, dilation, padding, input_gradient):
    if padding == "same":
        assume(kernel[0] % 2 and kernel[1] % 2)
    else:
        assume(
            all(
                s + 2 * p > d * (k - 1)
                for s, p, d, k in zip(shape[2:], padding, dilation, kernel, strict=True)
            )
        )
    torch.manual_seed(0)
    layer = nn.Conv2d(shape[1], outputs, kernel, 1, padding, dilation)
    assert_matches_float64(layer, torch.randn(shape, requires_grad=input_gradient))


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize(
    ("batch", "inputs", "outputs", "side", "kernel", "stride"),
    [
        (33, 16, 16, 32, 3, 1),  # many blocks of tiles
        (5, 300, 290, 21, 3, 1),  # several spans of weights, and products cut in depth
        (1, 512, 512, 7, 3, 1),  # windows that stay while the weights pass
        (2, 203, 150, 4, 3, 1),  # and in parts, the last of them short
        (3, 333, 90, 2, 3, 1),  # parts of weights whose taps serve several products
        (2, 520, 600, 9, 1, 1),
        (3, 130, 70, 15, 3, 2),
        (2, 3, 64, 75, 7, 2),
    ],
)
def test_layers_larger_than_the_caches(batch, inputs, outputs, side, kernel, stride, threads):
    torch.set_num_threads(threads)
    model = nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
    )
    assert_matches_float64(
        randomised(model), torch.randn(batch, inputs, side, side, requires_grad=inputs > 3)
    )


@settings(max_examples=50)
@given(
    block=st.sampled_from([ResidualBlock, Bottleneck, PreActBlock]),
    batch=st.integers(2, 6),
    width=st.integers(2, 34),
    size=st.tuples(st.integers(3, 14), st.integers(3, 14)),
    stride=st.integers(1, 2),
    training=st.booleans(),
    frozen=st.sampled_from([0.0, 0.3, 0.7]),
    mean=st.sampled_from([0.0, 30.0]),
    threads=threads,
    random=st.randoms(use_true_random=False),
)
def test_blocks_fused(block, batch, width, size, stride, training, frozen, mean, threads, random):
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    wide = width * block.expansion
    projection = nn.Sequential(nn.Conv2d(width, wide, 1, stride, bias=False), nn.BatchNorm2d(wide))
    stem = nn.Conv2d(3, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU()
    model = nn.Sequential(
        *stem, block(width, width, stride, projection), block(wide, width), block(wide, width)
    )
    randomised(model).train(training)
    for parameter in model.parameters():
        parameter.requires_grad_(random.random() >= frozen)
    assert_matches_float64(model, (torch.randn(batch, 3, *size) + mean).requires_grad_(random.random() < 0.5))


@settings(max_examples=60)
@given(
    shape=st.tuples(st.integers(2, 6), channels, st.integers(6, 21), st.integers(6, 21)),
    outputs=channels,
    even=st.sampled_from([True, True, False]),
    padding=st.integers(0, 2),
    follower=st.sampled_from(["nothing", "bias", "training", "frozen"]),
    input_gradient=st.booleans(),
    direct_backward=st.booleans(),
    threads=threads,
)
def test_convolution_with_pool(
    shape, outputs, even, padding, follower, input_gradient, direct_backward, threads
):
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    x = torch.randn(*shape[:2], *(side - side % 2 * even for side in shape[2:]), requires_grad=input_gradient)
    model = nn.Sequential(
        nn.Conv2d(shape[1], outputs, 3, 1, padding, bias=follower == "bias"), nn.MaxPool2d(2)
    )
    if follower in ("training", "frozen"):
        model.extend([nn.BatchNorm2d(outputs), nn.ReLU()]).train(follower == "training")
    launches = pooling_kernel.launches
    with only_scheme(-1, 0 if direct_backward else -1), mock.patch.object(planning, "WORTH_A_THREAD", 0):
        assert_matches_float64(randomised(model), x)
        assert pooling_kernel.launches == launches or not even or shape[1] <= LANES // 2
        with torch.no_grad():
            assert_matches_float64(model, x)


@pytest.mark.parametrize("padding", [0, 1])
def test_variance_survives_a_mean_far_from_zero(padding):
    model = nn.Sequential(nn.Conv2d(16, 16, 3, padding=padding, bias=False), nn.BatchNorm2d(16))
    assert_matches_float64(model, (torch.randn(16, 16, 16, 16) + 50).requires_grad_())


@pytest.mark.parametrize("training", [True, False])
def test_bias_before_batch_norm(training):
    model = randomised(nn.Sequential(nn.Conv2d(5, 7, 3, padding="same"), nn.BatchNorm2d(7))).train(training)
    assert_matches_float64(model, torch.randn(4, 5, 9, 9), cancelled=["0.bias"] if training else [])


def test_a_nan_is_not_hidden_by_relu_or_pool():
    model = nn.Sequential(nn.Conv2d(8, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 1), nn.ReLU())
    x = torch.randn(2, 8, 10, 10)
    x[0, 0, 5, 5] = torch.nan
    result = rewritten(model, x)(x)
    assert result[0].isnan().any()
    assert result[1].isfinite().all()
