import math
from itertools import combinations

import pytest
import torch
from torch.nn import functional as F

import resnetkit as rk
from resnetkit.data import open_dataset
from resnetkit.studies.gradients import fate
from resnetkit.studies.zoo import Twin, seeded_network
from tests.studies.networks import KINDS, batch, network

IMAGES, LABELS = batch()


@pytest.mark.parametrize("name", [*KINDS, "lesioned"])
def test_the_gradients_of_all_paths_add_up_to_the_ordinary_gradient(name):
    model = (rk.delete_blocks(network("resnet8"), [1]) if name == "lesioned" else network(name)).double()
    images = IMAGES.double().requires_grad_()
    (expected,) = torch.autograd.grad(F.cross_entropy(model(images), LABELS), images)
    paths = rk.PathGradients(model, images, LABELS)
    every = [path for k in range(paths.blocks + 1) for path in combinations(range(paths.blocks), k)]
    assert len(every) == 2 ** len(model.blocks())
    assert (sum(paths.gradient(path) for path in every) - expected).norm() < 1e-10 * expected.norm()


def test_one_paths_gradient_is_that_with_the_other_ways_detached():
    model, images = network("resnet8"), IMAGES.clone().requires_grad_()
    x = model.stem(images)
    for number, block in enumerate(model.blocks()):
        branch, shortcut = block.branch(x), block.shortcut(x)
        x = F.relu(branch + shortcut.detach() if number == 1 else branch.detach() + shortcut)
    (expected,) = torch.autograd.grad(F.cross_entropy(model.fc(x.mean((2, 3))), LABELS), images)
    torch.testing.assert_close(rk.PathGradients(model, IMAGES, LABELS).gradient({1}).float(), expected)


def test_a_long_path_keeps_a_gradient_that_float32_could_not_hold():
    model = network("resnet20")
    for block in model.blocks():
        block.bn2.weight.data *= 1e-7
    single, double = (
        rk.PathGradients(model.to(t), IMAGES.to(t), LABELS) for t in (torch.float32, torch.float64)
    )
    norm = float(single.gradient(range(9)).norm())
    assert 0 < norm < 1e-50
    assert norm == pytest.approx(float(double.gradient(range(9)).norm()), rel=1e-3, abs=0)


def test_layer_statistics_are_those_taken_by_hand():
    model = network("resnet18")
    found = {layer.name: layer for layer in rk.layer_statistics(model, IMAGES, LABELS)}
    first = model.conv1(IMAGES)
    first.retain_grad()
    normalised = model.bn1(first)
    F.cross_entropy(model.fc(model.layer2(model.layer1(normalised.relu())).mean((2, 3))), LABELS).backward()
    assert len(found) == 9
    assert found["conv1"].deviation == pytest.approx(normalised.std().item(), rel=1e-5)
    assert found["conv1"].output_gradient == pytest.approx(first.grad.norm().item(), rel=1e-4)
    for name, layer in found.items():
        assert layer.weight_gradient == pytest.approx(
            model.get_submodule(name).weight.grad.norm().item(), rel=1e-4
        )


def test_block_statistics_are_those_taken_by_hand():
    model = network("resnet14")
    block, x = model.layer1[1], model.layer1[0](model.stem(IMAGES))
    residual = block.bn2(block.conv2(block.bn1(block.conv1(x)).relu()))
    found = rk.block_statistics(model, IMAGES)
    assert found[1].ratio == pytest.approx((residual.norm() / x.norm()).item(), rel=1e-5)
    assert [one.keeps_shape for one in found] == [True, True, False, True, False, True]


@pytest.mark.parametrize(
    ("norms", "expected"),
    [
        ([0.5, 9e9], "alive"),
        ([1e-9, 1], "vanishes"),
        ([1e9, 1], "explodes"),
        ([0, 1], "underflow"),
        ([0, math.nan], "overflow"),
        ([math.inf, 1], "overflow"),
    ],
)
def test_fates(norms, expected):
    assert fate(norms) == expected


def test_twins_start_from_the_same_weights_and_leave_the_callers_random_state():
    before, ten_classes = torch.get_rng_state(), open_dataset("digits")
    plain, residual, other = (
        seeded_network(Twin(20, p, s).architecture(ten_classes), s)
        for p, s in ((True, 1), (False, 1), (False, 2))
    )
    torch.testing.assert_close(plain.state_dict(), residual.state_dict(), rtol=0, atol=0)
    assert not torch.equal(other.conv1.weight, residual.conv1.weight)
    assert sum(parameter.numel() for parameter in plain.parameters()) == 269_722 - 2 * 16 * 9  # In grey.
    assert torch.equal(torch.get_rng_state(), before)
