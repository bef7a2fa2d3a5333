from dataclasses import asdict

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from resnetkit import UserError
from resnetkit.models import NAMES, Architecture, architecture, assemble
from resnetkit.models.summary import summarise
from resnetkit.models.variants import name_of

PUBLISHED_PARAMETERS = {
    "resnet18": 11_689_512,
    "resnet34": 21_797_672,
    "resnet50": 25_557_032,
    "resnet101": 44_549_160,
    "resnet152": 60_192_808,
    "resnet50d": 25_576_264,
    "resnext50-32x4d": 25_028_904,
    "wide-resnet50-2": 68_883_240,
    "resnet20": 269_722,
    "resnet32": 464_154,
    "resnet44": 658_586,
    "resnet56": 853_018,
    "resnet110": 1_727_962,
    "resnet1202": 19_421_274,
    "preact164": 1_703_258,
    "preact1001": 10_327_706,
    "wrn28-10": 36_479_194,
    "plain20": 269_722,
    "plain56": 853_018,
}


@pytest.mark.parametrize(("name", "count"), PUBLISHED_PARAMETERS.items())
def test_parameter_counts_are_the_published_ones(name, count):
    with torch.device("meta"):
        network = assemble(architecture(name))
    assert sum(p.numel() for p in network.parameters()) == count


@pytest.mark.parametrize("name", ["resnet18d", "preact29", "wrn10-2", "resnet-quick", "plain20"])
def test_summary_agrees_with_pytorchs_own_count(name):
    summary = summarise(architecture(name), 32)
    network = assemble(architecture(name)).eval()
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, 32, 32))
    assert 2 * summary.multiply_adds == counter.get_total_flops()
    assert summary.parameters == sum(p.numel() for p in network.parameters())


@given(st.integers(1, 200))
def test_any_depth_of_6n_plus_2_is_a_cifar_network(n):
    made = architecture(f"resnet{6 * n + 2}-cifar")
    assert (made.layers, made.depth, made.shortcut) == ((n, n, n), 6 * n + 2, "A")


def test_a_depth_in_both_families_is_the_imagenet_one():
    assert architecture("resnet50").block == architecture("plain152").block == "bottleneck"
    assert architecture("plain50-cifar").layers == (8, 8, 8)


@pytest.mark.parametrize("name", NAMES)
def test_names_round_trip(name):
    made = architecture(name)
    assert Architecture(**asdict(made)) == made
    assert name_of(made) == name.replace("plain", "resnet")
    assert architecture(f"{name}-plain").plain


@pytest.mark.parametrize(
    ("name", "nearest"),
    [
        ("resnet51", "resnet50"),
        ("resnet19", "resnet18 or resnet20"),
        ("resnext50", "resnext50-32x4d"),
        ("wrn27-10", "wrn28-10"),
        ("plain21", "plain20"),
        ("resnet999998", "resnet6002"),
    ],
)
def test_a_wrong_name_gets_the_nearest(name, nearest):
    with pytest.raises(UserError, match=f"Did you mean {nearest}"):
        architecture(name)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_clases": 3}, "Did you mean num_classes"),
        ({"shortcut": "E"}, "shortcut = 'E'"),
        ({"stochastic_depth": 1}, "less than 1"),
        ({"layers": [1, 1]}, "per stage"),
        ({"groups": 4}, "bottleneck"),
        ({"plain": True, "zero_init_residual": True}, "need shortcuts"),
    ],
)
def test_an_option_takes_effect_or_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        architecture("resnet20", **options)
