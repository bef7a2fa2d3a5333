"""A frozen model answers as the model did when it was frozen."""

import copy
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import prune

import resnetkit as rk
from resnetkit.acceleration.recording import record
from resnetkit.kernels.batch_norm import fitting_kernel
from resnetkit.kernels.constants import constants
from tests.kernels.reference import TOLERANCE, error, randomised


@pytest.fixture
def model():
    torch.manual_seed(0)
    return randomised(rk.create("resnet8"))


@torch.no_grad()
def exactly(model, x):
    return copy.deepcopy(model).double().eval()(x.double())


@settings(max_examples=80)
@given(
    channels=st.tuples(*[st.integers(1, 40) | st.integers(250, 300)] * 2),
    kernel=st.just(3) | st.integers(1, 5),
    stride=st.integers(1, 2),
    shapes=st.lists(
        st.tuples(st.integers(1, 5), st.integers(1, 15), st.integers(1, 15)), min_size=2, max_size=3
    ),
    channels_last=st.booleans(),
)
def test_weights_packed_for_one_shape_serve_the_next(channels, kernel, stride, shapes, channels_last):
    torch.manual_seed(0)
    layer = nn.Conv2d(*channels, kernel, stride, kernel // 2)
    frozen = rk.freeze(layer.to(memory_format=torch.channels_last) if channels_last else layer, capture=False)
    for count, height, width in shapes:
        x = torch.randn(count, channels[0], height, width)
        assert error(frozen(x), exactly(layer, x)) < TOLERANCE


def test_later_changes_do_not_reach_it_and_it_changes_nothing(model):
    x, state = torch.randn(3, 3, 12, 12), copy.deepcopy(model.state_dict())
    frozen, expected = rk.freeze(rk.accelerate(model)), exactly(model, x)
    assert not frozen(x).requires_grad and not frozen.train().training and not list(frozen.parameters())
    with pytest.raises(AttributeError, match="cannot change"):
        frozen.fc = nn.Identity()
    assert model.training and all(parameter.requires_grad for parameter in model.parameters())
    torch.testing.assert_close(model.state_dict(), state)
    for tensor in model.state_dict().values():
        tensor.zero_()
    for each in frozen, copy.deepcopy(frozen), pickle.loads(pickle.dumps(frozen)):
        assert error(each(x), expected) < TOLERANCE
    assert frozen.coverage.fused["batch norm"] == 7


def test_batch_norm_is_folded_once(model):
    frozen, x = rk.freeze(model), torch.randn(1, 3, 12, 12)
    frozen(x)
    launches = fitting_kernel.launches
    frozen(x)
    assert fitting_kernel.launches - launches < 4  # where a layer reads a map that PyTorch made


def test_models_that_share_a_graph_from_several_threads(model):
    models, x = [model, randomised(rk.create("resnet8"))], torch.randn(2, 3, 12, 12)
    frozen, expected = [rk.freeze(each) for each in models], [exactly(each, x) for each in models]
    with ThreadPoolExecutor(3) as pool:
        errors = pool.map(lambda n: error(frozen[n % 2](x), expected[n % 2]), range(40))
    assert max(errors) < TOLERANCE


def test_a_pruned_layer():
    layer, x = nn.Conv2d(8, 8, 3), torch.randn(1, 8, 6, 6)
    prune.l1_unstructured(layer, "weight", 0.5)
    assert error(rk.freeze(layer)(x), layer(x)) < TOLERANCE


def test_its_packed_weights_go_with_it(model):
    gc.collect()
    before, frozen = len(constants), rk.freeze(model)
    frozen(torch.randn(1, 3, 12, 12))
    assert len(constants) > before
    del frozen
    gc.collect()
    assert len(constants) == before


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("resnet-quick", {}),
        ("resnet8", {"stochastic_depth": 0.5}),
        ("plain8", {}),
        ("resnet8", {"head_covariance": 8}),
        ("preact11", {}),
        ("resnet50d", {"layers": (1, 1), "widths": (8, 16), "head_bypass": True, "head_width": 8}),
        ("resnext50-32x4d", {"layers": (1, 1), "widths": (16, 32), "groups": 8}),
    ],
)
def test_one_recording_of_our_networks_serves_every_shape(name, options):
    torch.manual_seed(0)
    model = randomised(rk.create(name, **options))
    frozen = rk.freeze(model)
    for shape in (1, 3, 16, 16), (5, 3, 37, 24), (2, 3, 9, 9):
        x = torch.randn(shape)
        assert error(frozen(x), exactly(model, x)) < TOLERANCE
    assert frozen._recorded and frozen._fast._capture is None


def test_a_recording_holds_operators_properties_and_slices():
    class Layer(nn.Module):
        def forward(self, x):
            return (2 - x.mT @ x)[:, 1:] / 3

    x = torch.randn(2, 4, 3)
    assert torch.equal(record(Layer(), torch.randn(1, 4, 3))(x), Layer()(x))


def test_a_network_with_code_of_the_users_is_captured(model):
    model.layer1.register_forward_hook(lambda _, __, out: out * len(out))
    frozen = rk.freeze(model)
    for x in torch.randn(2, 3, 8, 8), torch.randn(3, 3, 8, 8):
        assert error(frozen(x), exactly(model, x)) < TOLERANCE
    assert not frozen.coverage.unfused
