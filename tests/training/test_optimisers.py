import copy
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from resnetkit.training.optimisation import Optimisation
from resnetkit.training.optimisers import Optimiser, orthogonalise
from tests.training.helpers import small_net


def settings(**changes):
    return Optimisation(**{"epochs": 1, "batch_size": 8, "lr": 0.1} | changes)


def take_steps(network, step, count=4):
    torch.manual_seed(1)
    for _ in range(count):
        network.zero_grad()
        network(torch.randn(8, 3, 8, 8)).square().mean().backward()
        step()


@pytest.mark.parametrize(
    ("changes", "reference"),
    [
        ({}, lambda p: torch.optim.SGD(p, 0.1, momentum=0.9)),
        ({"momentum": 0}, lambda p: torch.optim.SGD(p, 0.1)),
        (
            {"nesterov": True, "weight_decay": 0.1},
            lambda p: torch.optim.SGD(p, 0.1, momentum=0.9, nesterov=True, weight_decay=0.1),
        ),
        ({"optimiser": "adamw", "weight_decay": 0.1}, lambda p: torch.optim.AdamW(p, 0.1, weight_decay=0.1)),
    ],
)
def test_steps_are_those_of_torch_optim(changes, reference):
    ours, theirs = small_net().to(memory_format=torch.channels_last), small_net()
    take_steps(ours, Optimiser(ours, settings(**changes)).step)
    take_steps(theirs, reference(theirs.parameters()).step)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=1e-4)


@given(st.integers(2, 12), st.integers(2, 12), st.integers(0, 100))
def test_orthogonalising_keeps_the_singular_vectors_and_evens_the_values(rows, columns, seed):
    torch.manual_seed(seed)
    left, _, right = torch.linalg.svd(torch.randn(2, rows, columns), full_matrices=False)
    values = torch.logspace(0, -1.5, min(rows, columns))
    core = left.mT @ orthogonalise(left * values @ right, 5) @ right.mT
    diagonal = core.diagonal(dim1=1, dim2=2)
    assert diagonal.min() > 0.6 and diagonal.max() < 1.25
    assert (core - diagonal.diag_embed()).abs().max() < 0.15  # loose enough for bfloat16


@given(st.integers(0, 29), st.integers(1, 30))
def test_pixel_scale_is_the_mean_over_the_steps(start, count):
    plan, end = settings(image_scales=(0.5, 0.75, 1.0)), min(start + count, 30)
    areas = [plan.image_scale(step, 30) ** 2 for step in range(start, end)]
    assert plan.pixel_scale(start, end, 30) == pytest.approx(sum(areas) / len(areas))


@pytest.mark.parametrize("iterations", [1, 2, 3, 4, 7])
@pytest.mark.parametrize("rank", [1, 5, 48])
def test_joined_iterations_are_the_plain_ones(iterations, rank, monkeypatch):
    monkeypatch.setattr("resnetkit.training.optimisers.has_bfloat16", lambda device: False)
    torch.manual_seed(0)
    matrices = torch.randn(2, 48, rank) @ torch.randn(2, rank, 300)
    left, values, right = torch.linalg.svd(matrices.double(), full_matrices=False)
    values = values / values.norm(dim=1, keepdim=True)
    for _ in range(iterations):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    expected = left * values[:, None] @ right
    assert (orthogonalise(matrices, iterations) - expected).norm() < 5e-3 * expected.norm()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_muon_matches_a_plain_float64_version(layout, monkeypatch):
    monkeypatch.setattr("resnetkit.training.optimisers.has_bfloat16", lambda device: False)
    torch.manual_seed(0)
    layers = torch.nn.Sequential(*(torch.nn.Conv2d(3, 5, 3, bias=False) for _ in range(2))).to(
        memory_format=layout
    )
    weights = [layer.weight.detach().double() for layer in layers]
    momenta = [torch.zeros_like(weight) for weight in weights]
    optimiser = Optimiser(layers, settings(optimiser="muon", momentum=0.6, nesterov=True))
    for _ in range(3):
        for index, layer in enumerate(layers):
            gradient = layer.weight.grad = torch.randn_like(layer.weight)
            momenta[index] = 0.6 * momenta[index] + gradient
            u, s, v = torch.linalg.svd((gradient + 0.6 * momenta[index]).flatten(1), full_matrices=False)
            s = s / s.norm()
            for _ in range(3):
                s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
            held = weights[index] * math.sqrt(5) / weights[index].norm()
            weights[index] = held - 0.1 * (u * s @ v).reshape(held.shape)
        optimiser.step()
    torch.testing.assert_close([layer.weight.double() for layer in layers], weights, atol=1e-5, rtol=1e-4)


def test_batch_norm_has_rates_of_its_own_and_frozen_parameters_stay():
    network = small_net()
    network[0].requires_grad_(False)
    before = copy.deepcopy(network)
    for parameter in network.parameters():
        parameter.grad = torch.ones_like(parameter)
    network[9].bias.grad = None
    changes = settings(norm_bias_lr_scale=8, norm_weight_lr_scale=0)
    Optimiser(network, changes).step(0.5)
    moved = {name: (before.get_parameter(name) - p).mean().item() for name, p in network.named_parameters()}
    expected = {"0.weight": 0, "1.weight": 0, "1.bias": 0.4, "3.weight": 0.05, "9.weight": 0.05, "9.bias": 0}
    assert {name: moved[name] for name in expected} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("schedule", ["linear", "cosine"])
def test_schedules_are_those_of_torch(schedule):
    optimiser = torch.optim.SGD([torch.zeros(1)], 1.0)
    kinds = torch.optim.lr_scheduler
    decay = {
        "linear": lambda: kinds.LinearLR(optimiser, 1.0, 0.2, 40),
        "cosine": lambda: kinds.CosineAnnealingLR(optimiser, 40, 0.2),
    }
    theirs = kinds.SequentialLR(optimiser, [kinds.LinearLR(optimiser, 0.1, 1.0, 10), decay[schedule]()], [10])
    ours = settings(schedule=schedule, warmup=0.2, final_lr_scale=0.2)
    for step in range(50):
        assert ours.lr_scale(step, 50) == pytest.approx(theirs.get_last_lr()[0])
        optimiser.step()
        theirs.step()
