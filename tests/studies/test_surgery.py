from copy import deepcopy

import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import resnetkit as rk
from resnetkit.data import Preprocessing
from resnetkit.inference import Classifier
from resnetkit.models import architecture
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


class Doubling(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return 2 * self.inner(x)


@pytest.mark.parametrize("name", ["resnet14", "resnet-quick"])
def test_whatever_is_in_a_stages_place_runs_there_in_one_graph(name):
    model = network(name)
    first, second, third = model.layer1, model.layer2, model.layer3
    expected = model.fc(model.pool(third(second(2 * first(model.stem(IMAGES))))))
    del model.layer1
    model.layer1, model.spare_layers = Doubling(first), nn.Sequential(nn.Flatten())
    assert torch.equal(model(IMAGES), expected)
    assert torch.equal(torch.compile(model, backend="eager", fullgraph=True)(IMAGES), expected)

    deeper = rk.insert_blocks(model, [0])
    assert len(deeper.blocks()) == len(model.blocks()) + 1 and torch.equal(deeper(IMAGES), expected)
    with pytest.raises(rk.UserError, match="inside other modules"):
        PathGradients(model, IMAGES, LABELS)


def saved_and_loaded(name, changed, path):
    design = architecture(name, num_classes=3, **KINDS.get(name, {}))
    Classifier(changed, design, ("a", "b", "c"), Preprocessing((8, 8))).save(path)
    return rk.load(path, device="cpu").network


@given(st.sampled_from(["resnet14", "resnet50", "preact14", "resnet-quick"]), st.data())
def test_any_surgery_survives_the_model_file(tmp_path, name, data):
    model = network(name)
    for operation in data.draw(st.lists(st.sampled_from([rk.delete_blocks, rk.insert_blocks]), max_size=3)):
        model = operation(model, data.draw(st.lists(st.integers(0, len(model.blocks()) - 1), max_size=2)))
    for group in swappable(model)[-1:]:
        model = rk.swap_blocks(model, *group[-2:])
    loaded = saved_and_loaded(name, model, tmp_path / "model.safetensors")
    assert torch.equal(loaded(IMAGES), model(IMAGES))


def test_a_deleted_block_survives_a_state_dict_and_an_import_and_is_not_given_to_torchvision(tmp_path):
    lesioned, fresh = rk.delete_blocks(network("resnet20"), [1]), network("resnet20", seed=1)
    torch.save(lesioned.state_dict(), tmp_path / "lesioned.pt")
    fresh.load_state_dict(torch.load(tmp_path / "lesioned.pt"))
    rk.import_checkpoint(tmp_path / "lesioned.pt", tmp_path / "model.safetensors")
    for restored in (fresh, rk.load(tmp_path / "model.safetensors", device="cpu").network):
        assert torch.equal(restored(IMAGES), lesioned(IMAGES))
    large = Classifier(rk.create("resnet18"), architecture("resnet18"), ("a",) * 1000, Preprocessing((8, 8)))
    large.network.layer1[0].deleted = True
    with pytest.raises(rk.UserError, match="deleted block"):
        rk.export(large, tmp_path / "torchvision.pt")


@pytest.mark.parametrize(
    ("part", "attribute", "value"),
    [
        ("", "layer1", Doubling(nn.Identity())),
        ("", "relu", nn.GELU()),
        ("", "avgpool", nn.AdaptiveMaxPool2d(1)),
        ("", "last", nn.Tanh()),
        ("", "pool", lambda features: features.amax((2, 3))),
        ("layer1.0", "plain", True),
        ("layer1.0.bn1", "eps", 0.1),
        ("conv1", "stride", (2, 2)),
    ],
)
def test_a_change_that_the_file_cannot_hold_is_refused_and_the_advice_works(tmp_path, part, attribute, value):
    model, twin, path = network("resnet14"), network("resnet14", seed=1), tmp_path / "model.safetensors"
    for one in (model, twin):
        setattr(one.get_submodule(part), attribute, value)
    with pytest.raises(rk.UserError, match="would load as another network"):
        saved_and_loaded("resnet14", model, path)
    assert not path.exists()
    Classifier(model, None, ("a", "b", "c"), Preprocessing((8, 8))).save(path)
    assert torch.equal(rk.load(path, model=twin).network(IMAGES), model(IMAGES))
