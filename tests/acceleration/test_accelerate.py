"""The accelerated model agrees with the original, however it is used."""

import copy
import pickle
import random

import pytest
import timm
import torch
import torchvision
from torch import nn
from torch.nn import functional

import resnetkit as rk
from resnetkit.kernels.convolution import convolution_kernel
from tests.kernels.reference import TOLERANCE, assert_matches_float64, error, randomised

pytestmark = pytest.mark.filterwarnings("error:No graph is used")


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(4, 3, 12, 12)


@pytest.fixture
def pair(x):
    """An accelerated model, and an independent copy on stock operators."""
    model = randomised(rk.create("resnet8"))
    launches = convolution_kernel.launches
    yield rk.accelerate(model), copy.deepcopy(model)
    assert convolution_kernel.launches > launches


def assert_same(fast, stock, x):
    assert error(fast(x), stock(x)) < TOLERANCE
    for (name, ours), theirs in zip(fast.state_dict().items(), stock.state_dict().values(), strict=True):
        assert error(ours, theirs.double()) < TOLERANCE, name


def assert_same_gradients(fast, stock):
    for (name, ours), theirs in zip(fast.named_parameters(), stock.parameters(), strict=True):
        assert error(ours.grad, theirs.grad) < TOLERANCE, name


@pytest.mark.parametrize(
    "make",
    [
        lambda: rk.ResNet(rk.ResidualBlock, [1, 1, 1, 1]),
        lambda: rk.create("resnet20"),
        lambda: rk.create("plain20"),
        lambda: torchvision.models.ResNet(torchvision.models.resnet.Bottleneck, [1, 1, 1, 1], 10),
        lambda: timm.create_model("resnet10t", num_classes=10),
    ],
    ids=["tutorial", "resnet20", "plain20", "torchvision", "timm"],
)
def test_whole_networks_match_float64(make):
    torch.manual_seed(0)
    model = randomised(make())
    fast = rk.accelerate(model)
    assert_matches_float64(model, torch.randn(6, 3, 45, 52), on_kernels=lambda *_: fast)
    assert fast.coverage.fused["convolution"] == sum(isinstance(m, nn.Conv2d) for m in model.modules())
    assert not fast.coverage.unfused


def test_shares_parameters_and_keys(pair, x):
    fast, stock = pair
    assert list(fast.state_dict()) == list(stock.state_dict())
    assert all(a is b for a, b in zip(fast.parameters(), fast.original.parameters(), strict=True))
    assert rk.accelerate(fast) is fast
    assert_same(fast, stock, x)


def test_mode_is_set_on_either(pair, x):
    fast, stock = pair
    for side, mode in (fast, False), (fast.original, True), (fast.original, False), (fast, True):
        side.train(mode)
        assert fast.training == fast.original.training == mode
        assert_same(fast, stock.train(mode), x)


def test_one_batch_norm_in_evaluation_mode(pair, x):
    assert_same(*pair, x)
    for model in pair:
        model.layer2[0].bn1.eval()
        model(x).square().sum().backward()
    assert_same(*pair, x)
    assert_same_gradients(*pair)


@pytest.mark.parametrize("assign", [False, True])
def test_load_state_dict(pair, x, assign):
    assert_same(*pair, x)
    state = randomised(rk.create("resnet8")).state_dict()
    for model in pair:
        model.load_state_dict(copy.deepcopy(state), assign=assign)
    assert_same(*pair, x)


def test_updates_through_data_in_evaluation(pair, x):
    with torch.no_grad():
        assert_same(*(model.eval() for model in pair), x)
        for model in pair:
            model.layer1[0].conv1.weight.data.mul_(-2)
            model.bn1.running_var.data.add_(1)
        assert_same(*pair, x)


def test_fused_optimiser(pair, x):
    for model in pair:
        optimiser = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, fused=True)
        for _ in range(3):
            optimiser.zero_grad()
            model(x).square().mean().backward()
            optimiser.step()
    assert_same(*pair, x)


def test_two_forward_passes_and_a_retained_graph(pair, x):
    for model in pair:
        loss = (model(x) * model(x.flip(3)[:3, :, :9]).mean()).square().sum()
        loss.backward(retain_graph=True)
        loss.backward()
    assert_same_gradients(*pair)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_independent(pair, x, duplicate):
    fast, stock = pair
    assert_same(fast, stock, x)
    twin = duplicate(fast)
    nn.init.zeros_(fast.conv1.weight)
    assert twin.conv1 is twin.original.conv1
    assert_same(twin, stock, x)


def test_a_replaced_layer_and_a_changed_setting(pair, x):
    assert_same(*pair, x)
    head = nn.Linear(64, 3)
    for model in pair:
        model.fc = copy.deepcopy(head)
        model.layer1[0].deleted = True
    assert_same(*pair, x)


@pytest.mark.parametrize("name", ["layer2.0.conv1", "layer2.0.bn2", "layer2.0.relu", "layer3"])
def test_hooks_added_later_run(pair, x, name):
    assert_same(*pair, x)
    gradients, handles = [], []
    for model in pair:
        module = model.get_submodule(name)
        handles.append(module.register_forward_hook(lambda _, __, out: out * 2))
        handles.append(module.register_full_backward_hook(lambda _, __, out: gradients.append(out[0])))
        model(x).square().sum().backward()
    assert error(gradients[0], gradients[len(gradients) // 2]) < TOLERANCE
    assert_same_gradients(*pair)
    assert pair[0].coverage.fused["convolution"] == 7
    for handle in handles:
        handle.remove()
    assert_same(*pair, x)


def test_double_backward_raises(pair, x):
    with pytest.raises(RuntimeError, match="second derivative"):
        torch.autograd.grad(pair[0](x.requires_grad_()).sum(), x, create_graph=True)


def test_what_the_kernels_do_not_take_goes_to_pytorch(pair, x):
    fast, stock = pair
    assert_same(fast, stock, x)
    with torch.autocast("cpu"):
        assert fast(x).dtype == stock(x).dtype == torch.bfloat16
    with pytest.raises(RuntimeError, match="3 channels"):
        fast(x[:, :2])
    with pytest.raises(ValueError, match="more than 1 value"):
        fast(x[:1, :, :1, :1])
    assert fast.eval()(x[:0]).shape == (0, 10)
    assert fast.double()(x.double()).dtype == torch.float64


class Custom(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body, self.seen = body, []
        self.a, self.b = nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.Conv2d(8, 8, 3, padding=1, bias=False)
        self.bn, self.other_bn, self.relu = nn.BatchNorm2d(8), nn.BatchNorm2d(8), nn.ReLU(inplace=True)
        self.grouped = nn.Conv2d(8, 8, 3, padding=2, groups=2, dilation=2, bias=False)

    def forward(self, x):
        return self.body(self, x)


def convolution_with_two_users(m, x):
    y = m.a(x)
    return m.bn(y) + y


def norm_with_three_users(m, x):
    y = m.bn(m.a(x))
    return m.b(y.relu()) * y + m.b(y)


def relu_in_place_seen_by_another_user(m, x):
    y = m.bn(m.a(x))
    return m.b(m.relu(y)) + y


def add_in_place_seen_through_an_alias(m, x):
    y = alias = m.bn(m.a(x))
    y += m.a(x)
    return m.b(alias)


def shortcut_changed_after_the_add(m, x):
    shortcut = m.a(x) * 2
    y = m.bn(m.a(x)) + shortcut
    shortcut.zero_()
    return m.b(y) + shortcut


def kept_input_whose_convolution_goes_unused(m, x):
    y = m.bn(m.a(x)).relu()
    m.other_bn(m.b(y))
    return y


def added_to_itself(m, x):
    y = m.bn(m.a(x))
    return y + y


def broadcast_add_and_flat_view(m, x):
    y = m.bn(m.a(x))
    return (y + y.mean((2, 3), keepdim=True) + 1).view(x.size(0), -1)


def grouped_convolution(m, x):
    return functional.relu(m.bn(m.grouped(m.a(x))), inplace=True)


def functional_pool_and_slices(m, x):
    y = functional.max_pool2d(m.bn(m.a(x)), 3, stride=1, padding=1)
    return functional.pad(y[:, :, ::2, ::3], (1, 0)) + functional.pad(y[:, :, 1::2, ::3], (1, 0))


def dropout_by_mode(m, x):
    return functional.dropout(m.bn(m.a(x)), 1.0, m.training) + m.a(x)


@pytest.mark.parametrize(
    "body",
    [
        convolution_with_two_users,
        norm_with_three_users,
        relu_in_place_seen_by_another_user,
        add_in_place_seen_through_an_alias,
        shortcut_changed_after_the_add,
        kept_input_whose_convolution_goes_unused,
        added_to_itself,
        broadcast_add_and_flat_view,
        grouped_convolution,
        functional_pool_and_slices,
        dropout_by_mode,
    ],
)
def test_graphs_beyond_resnets(body, x):
    stock = randomised(Custom(body))
    fast, launches = rk.accelerate(copy.deepcopy(stock)), convolution_kernel.launches
    for mode in True, False:
        assert_same(fast.train(mode), stock.train(mode), x)
        for model in fast, stock:
            model(x).sin().sum().backward()
        for ours, theirs in zip(fast.parameters(), stock.parameters(), strict=True):
            assert ours.grad is None if theirs.grad is None else error(ours.grad, theirs.grad) < TOLERANCE
    assert convolution_kernel.launches > launches
    assert fast(x).is_contiguous()


def branches_on_data(m, x):
    return m.a(x).view(len(x), -1) if x.sum() > 0 else -m.a(x).view(len(x), -1)


def draws_in_python(m, x):
    return m.a(x) * random.random()


def keeps_features(m, x):
    m.seen.append(m.a(x))
    return m.seen[-1] * len(m.seen)


@pytest.mark.parametrize("body", [branches_on_data, draws_in_python, keeps_features])
def test_python_that_no_graph_can_hold_keeps_its_meaning(body, x):
    stock = nn.Sequential(nn.Conv2d(3, 3, 3), Custom(body))
    fast = rk.accelerate(copy.deepcopy(stock))
    results = []
    for model in fast, stock:
        random.seed(0)
        results.append(torch.stack([model(x), model(-x), model(x)]))
    assert error(*results) < TOLERANCE
    assert fast.coverage.fused["convolution"] == 2
