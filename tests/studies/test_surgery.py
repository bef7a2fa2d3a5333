from copy import deepcopy

import pytest
import torch
import torchvision
from torch import nn

import resnetkit as rk
from resnetkit.data import Preprocessing
from resnetkit.inference import Classifier
from resnetkit.studies.paths import PathGradients
from resnetkit.studies.surgery import swappable
from tests.studies.networks import KINDS, batch, network

IMAGES, LABELS = batch()


def test_deleting_is_taking_the_block_out_or_zeroing_its_branch():
    model = network("resnet20")
    by_hand = deepcopy(model)
    del by_hand.layer1[1]
    for parameter in by_hand.layer2[0].bn2.parameters():
        nn.init.zeros_(parameter)
    assert torch.equal(rk.delete_blocks(model, [1, 3])(IMAGES), by_hand(IMAGES))
    assert not torch.allclose(model(IMAGES), by_hand(IMAGES))


def test_swapping_is_exchanging_weights():
    model = network("resnet20")
    by_hand = deepcopy(model)
    by_hand.layer3[1].load_state_dict(model.layer3[2].state_dict())
    by_hand.layer3[2].load_state_dict(model.layer3[1].state_dict())
    assert torch.equal(rk.swap_blocks(model, 7, 8)(IMAGES), by_hand(IMAGES))
    assert swappable(model) == [[0, 1, 2], [4, 5], [7, 8]]


@pytest.mark.parametrize("name", KINDS)
def test_inserted_blocks_change_no_output_and_can_learn(name):
    model = network(name).double()
    count = len(model.blocks())
    deeper = rk.insert_blocks(model, [0, *range(count)])
    assert len(deeper.blocks()) == 2 * count + 1
    assert torch.equal(deeper(IMAGES.double()), model(IMAGES.double()))
    assert not any(module.training for module in deeper.modules())
    nn.functional.cross_entropy(deeper(IMAGES.double()), LABELS).backward()
    assert any(parameter.grad.any() for parameter in deeper.blocks()[-1].parameters())


@pytest.mark.parametrize("name", ["resnet14", "resnext50-32x4d"])
def test_a_deepened_network_has_the_state_dict_of_the_deeper_variant(name):
    model = network(name)
    stages = len(model.layers())
    deeper = rk.create(name, num_classes=3, **KINDS[name] | {"layers": (3,) * stages}).eval()
    deeper.load_state_dict(rk.insert_blocks(model, range(0, 2 * stages, 2)).state_dict())
    assert torch.equal(deeper(IMAGES), model(IMAGES))


@pytest.mark.parametrize(
    "operate",
    [
        lambda model: rk.delete_blocks(model, [0]),
        lambda model: rk.swap_blocks(model, 0, 1),
        lambda model: rk.insert_blocks(model, [0]),
        lambda model: rk.layer_statistics(model, IMAGES, LABELS),
        lambda model: rk.block_statistics(model, IMAGES),
        lambda model: rk.PathGradients(model, IMAGES, LABELS).gradient({0}),
    ],
)
def test_the_original_is_left_alone(operate):
    model = network("resnet14").train()
    twin = deepcopy(model)
    result = operate(model)
    if isinstance(result, nn.Module):
        result.apply(lambda module: [nn.init.ones_(p) for p in module.parameters(recurse=False)])
    assert all(module.training and not module._forward_hooks for module in model.modules())
    assert all(parameter.grad is None and parameter.requires_grad for parameter in model.parameters())
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=0)
    assert torch.equal(model(IMAGES), twin(IMAGES))


@pytest.mark.parametrize(
    ("operate", "message"),
    [
        (lambda model: rk.delete_blocks(model, [6]), "has blocks 0 to 5"),
        (lambda model: rk.insert_blocks(model, [-1]), "no block -1"),
        (lambda model: rk.PathGradients(model, IMAGES, LABELS).gradient({6}), "no block 6"),
        (lambda model: rk.swap_blocks(model, 0, 2), "differ in shape"),
        (lambda model: rk.reorder_blocks(model, [0, 0, 2, 3, 4, 5]), "each of the blocks"),
        (lambda _: rk.delete_blocks(torchvision.models.SqueezeNet("1_1"), [0]), "SqueezeNet has none"),
    ],
)
def test_what_cannot_be_done_is_refused(operate, message):
    with pytest.raises(rk.UserError, match=message):
        operate(network("resnet14"))


def test_a_loaded_model_stands_for_its_network():
    model = network("resnet14")
    loaded = Classifier(model, None, ("a", "b", "c"), Preprocessing((8, 8)))
    assert torch.equal(rk.delete_blocks(loaded, [1])(IMAGES), rk.delete_blocks(model, [1])(IMAGES))
    assert rk.layer_statistics(loaded, IMAGES) == rk.layer_statistics(model, IMAGES)


def test_a_bypass_outlasts_new_blocks_and_has_no_paths():
    model = rk.create("resnet8", head_bypass=True).eval()
    assert torch.equal(rk.insert_blocks(model, [2])(IMAGES), model(IMAGES))
    with pytest.raises(rk.UserError, match="head_bypass"):
        PathGradients(model, IMAGES, LABELS)
