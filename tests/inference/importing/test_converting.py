import argparse
import os

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
from PIL import Image
from torch.testing import assert_close
from torchvision.models.resnet import BasicBlock, Bottleneck

import resnetkit as rk
from resnetkit.models import architecture, build

CIFAR_SHEET = 100  # pictures in each row of the shared test sheet


@pytest.fixture
def imported(tmp_path):
    def run(content, **options):
        torch.save(content, tmp_path / "in.pth")
        return rk.import_checkpoint(tmp_path / "in.pth", tmp_path / "out.safetensors", **options)

    return run


def small():
    return build(architecture("resnet14", shortcut="B")).state_dict()


def assert_same_answers(path, original):
    images = torch.randn(2, 3, 40, 40)
    assert_close(rk.load(path, device="cpu").network(images), original.eval()(images))


@pytest.mark.parametrize(
    ("block", "options"), [(BasicBlock, {}), (Bottleneck, {"groups": 4, "width_per_group": 4})]
)
def test_torchvision_models_are_recognised(imported, block, options):
    original = torchvision.models.ResNet(block, [2, 1, 1, 1], num_classes=7, **options)
    result = imported(original.state_dict())
    assert_same_answers(result.path, original)
    assert any("v1.5" in text for text in result.assumptions) == (block is Bottleneck)
    assert result.classifier.preprocessing.size == (224, 224)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("resnet20", {}),
        ("resnet8", {"shortcut": "C"}),
        ("preact20", {}),
        ("preact11", {}),
        ("wrn10-2", {}),
        ("resnet50d", {"layers": (1, 2, 1), "widths": (8, 16, 32), "num_classes": 3}),
    ],
)
def test_the_tensors_tell_the_architecture(imported, name, options):
    original = build(architecture(name, **options))
    result = imported(original.state_dict())
    assert result.classifier.architecture.name == ("custom" if "layers" in options else name)
    assert_same_answers(result.path, original)


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "module._orig_mod.", "model."])
def test_wrappers_come_off(imported, prefix):
    tensors = small()
    checkpoint = {
        "epoch": 3,
        "best": np.float64(0.9),
        "args": argparse.Namespace(lr=0.1),
        "state_dict": {prefix + name: tensor for name, tensor in tensors.items()},
    }
    assert_close(imported(checkpoint).classifier.network.state_dict(), tensors)


def test_half_precision_safetensors(tmp_path):
    tensors = {name: tensor.half() for name, tensor in small().items()}
    safetensors.torch.save_file(tensors, tmp_path / "half")
    network = rk.import_checkpoint(tmp_path / "half", tmp_path / "out").classifier.network
    assert_close(network.fc.weight, tensors["fc.weight"].float())


def test_the_tutorials_checkpoint_gets_the_tutorials_preprocessing(imported):
    result = imported(rk.ResNet(rk.ResidualBlock, [2, 2, 2, 2]).state_dict())
    preprocessing = result.classifier.preprocessing
    assert (preprocessing.size, preprocessing.mean, preprocessing.std) == ((32, 32), (0.5,) * 3, (0.5,) * 3)
    assert result.classifier.classes[:2] == ("airplane", "automobile")


def test_a_greyscale_network_sees_colour_as_grey(imported):
    original = build(architecture("resnet8", in_channels=1)).eval()
    classifier = imported(original.state_dict(), mean=[0.5] * 3, std=[0.5] * 3).classifier
    picture = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    grey = torch.tensor(np.array(Image.fromarray(picture).convert("L")))[None, None] / 127.5 - 1
    assert_close(classifier.scorer.score(picture[None]).logits, original(grey), atol=0.02, rtol=0.02)


def test_what_is_stated_is_used_and_not_assumed(imported):
    result = imported(
        rk.create("plain14").state_dict(),
        model="plain14",
        mean=(0, 0, 0),
        classes=list("abcdefghij"),
        size=48,
    )
    assert result.classifier.architecture.plain and result.classifier.preprocessing.size == (48, 48)
    assert not any(word in " ".join(result.assumptions) for word in ("--mean", "--classes", "size"))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"layer2.1.bn2.running_var": None}, {}, r"missing: layer2\.1\.bn2\.running_var"),
        ({"layer1.0.conv1.weight": None}, {}, r"layer1\.0\.conv1\.weight is missing"),
        ({"layer1.0.se.weight": torch.ones(3)}, {}, r"left over: layer1\.0\.se\.weight"),
        ({"linear.weight": torch.ones(10, 64)}, {}, r"several heads: fc, linear"),
        ({"layer3.0.conv2.weight": torch.ones(5, 64, 3, 3)}, {}, r"shape: layer3\.0\.conv2\.weight is \[5,"),
        ({"fc.bias": torch.full((10,), torch.nan)}, {}, r"NaN.*fc\.bias"),
        ({}, {"model": "resnet20"}, r"missing: layer1\.2\."),
        ({}, {"model": "resnet18d"}, r"missing: conv1\.0\.weight"),
        ({}, {"classes": ["a", "b"]}, "has 10 classes"),
        ({}, {"mean": [0.5, 0.5]}, "each of the 3 channels"),
    ],
)
def test_a_misfit_is_named_and_nothing_is_written(imported, tmp_path, change, options, message):
    tensors = {name: tensor for name, tensor in (small() | change).items() if tensor is not None}
    with pytest.raises(rk.UserError, match=message):
        imported(tensors, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["in.pth"]


def test_no_code_in_the_file_runs(imported, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    assert "passed over: extra" in imported({"state_dict": small(), "extra": MakesAFolder()}).assumptions[0]
    assert not (tmp_path / "ran").exists()


def test_files_that_are_no_checkpoints(imported, tmp_path):
    with pytest.raises(rk.UserError, match="no state dict"):
        imported({"epoch": 1, "model": {"depth": 20}})
    (tmp_path / "cut.pth").write_bytes((tmp_path / "in.pth").read_bytes()[:200])
    with pytest.raises(rk.UserError, match="cut off"):
        rk.import_checkpoint(tmp_path / "cut.pth", tmp_path / "out")
    (tmp_path / "lfs.pth").write_text("version https://git-lfs.github.com/spec/v1\nsize 4\n")
    with pytest.raises(rk.UserError, match="git lfs pull"):
        rk.import_checkpoint(tmp_path / "lfs.pth", tmp_path / "out")
    with pytest.raises(rk.UserError, match="the checkpoint itself"):
        rk.import_checkpoint(tmp_path / "in.pth", tmp_path / "in.pth")


def test_a_published_cifar_checkpoint_keeps_its_accuracy(shared, tmp_path):
    """On the first 500 test pictures. `benchmarks/weights.py` counts all 10,000."""
    result = rk.import_checkpoint(shared / "data/weights/resnet20-12fca82f.th", tmp_path / "model")
    sheet = np.asarray(Image.open(shared / "data/cifar10/test.webp").convert("RGB"))
    pictures = sheet.reshape(-1, 32, CIFAR_SHEET, 32, 3).swapaxes(1, 2).reshape(-1, 32, 32, 3)
    labels = np.array(list((shared / "data/cifar10/test.labels").read_text().strip()), int)
    assert rk.evaluate(result.path, (pictures[:500], labels[:500])).accuracy > 0.9


@pytest.mark.parametrize("lost", ["module.linear.weight", "module.layer2.0.shortcut.1.running_mean"])
def test_an_error_names_the_tensor_as_the_file_does(imported, lost):
    names = {
        name: "module." + name.replace("fc.", "linear.").replace("downsample", "shortcut") for name in small()
    }
    with pytest.raises(rk.UserError, match=lost):
        imported({names[name]: tensor for name, tensor in small().items() if names[name] != lost})
