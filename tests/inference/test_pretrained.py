"""Repositories are written by timm and Transformers themselves, into a hub cache with no network."""

import json

import huggingface_hub.constants
import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch.testing import assert_close

import resnetkit as rk
from resnetkit.inference.importing.pretrained import REPOSITORIES
from resnetkit.models import architecture

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)).resize((1652, 1200))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Makes the folder of a cached repository."""
    cache = tmp_path_factory.mktemp("hub")

    def make(name):
        root = cache / f"models--{name.replace('/', '--')}"
        folder = root / "snapshots" / ("0" * 40)
        folder.mkdir(parents=True)
        (root / "refs").mkdir()
        (root / "refs" / "main").write_text(folder.name)
        return folder

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cache))
        patch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        yield make


@pytest.fixture(scope="module")
def timms(repository):
    model = timm.create_model("resnet18.a1_in1k", zero_init_last=False).eval()
    timm.models._hub.save_for_hf(model, repository("timm/resnet18.a1_in1k"), safe_serialization=True)
    labels = {"id2label": {str(number): f"name {number}" for number in range(1000)}}
    (repository("microsoft/resnet-50") / "config.json").write_text(json.dumps(labels))
    return model


def assert_same_logits(classifier, expected):
    found = classifier.scorer.score(classifier.preprocessing.load(PHOTO)[None]).logits
    assert (found - expected).norm() / expected.norm() < 1e-3


def test_timms_logits_from_the_same_photo(timms):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(timms))
    classifier = rk.load("resnet18", device="cpu")
    assert_same_logits(classifier, timms(transform(PHOTO)[None]))
    assert classifier.classes[7] == "name 7" and classifier.calibration is None


@pytest.mark.parametrize(
    "name", ["wide_resnet101_2.tv2_in1k", "resnext101_32x8d.tv2_in1k", "resnet50.a3_in1k"]
)
def test_weights_trained_on_small_crops_predict_at_timms_test_size(repository, name):
    """On a small network that is given the published configuration."""
    model = timm.models.ResNet(timm.models.resnet.BasicBlock, (1, 1, 1, 1), num_classes=3).eval()
    model.pretrained_cfg = timm.get_pretrained_cfg(name).to_dict() | {"architecture": "resnet10"}
    timm.models._hub.save_for_hf(model, repository(f"timm/{name}"), safe_serialization=True)
    settings = timm.data.resolve_model_data_config(model, use_test_size=True)
    classifier = rk.load(f"hf:timm/{name}", device="cpu")
    assert classifier.preprocessing.size == (224, 224)
    assert_same_logits(classifier, model(timm.data.create_transform(**settings)(PHOTO)[None]))


@pytest.mark.parametrize(("layer", "v1"), [("basic", False), ("bottleneck", False), ("bottleneck", True)])
def test_transformers_logits_from_the_same_photo(repository, layer, v1):
    import transformers

    config = transformers.ResNetConfig(
        embedding_size=8,
        hidden_sizes=[16, 32, 64],
        depths=[1, 2, 1],
        layer_type=layer,
        downsample_in_bottleneck=v1,
        id2label={0: "cat", 1: "dog", 2: "cat"},
    )
    model = transformers.ResNetForImageClassification(config).eval()
    processor = transformers.ConvNextImageProcessorPil(size={"shortest_edge": 65})  # leaves 2n + 1.5 to crop
    folder = repository(f"someone/{layer}-{v1}")
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    classifier = rk.load(f"hf:someone/{layer}-{v1}", device="cpu")
    assert_same_logits(classifier, model(**processor(PHOTO, return_tensors="pt")).logits)
    assert classifier.classes == ("cat", "dog", "cat")


def test_create_changes_the_head_or_the_input_and_nothing_else(timms):
    network = rk.create("resnet18", pretrained=True, num_classes=5, in_channels=1)
    grey = torch.randn(1, 1, 32, 32)
    assert_close(
        network.features(grey), timms.forward_features(grey.expand(-1, 3, -1, -1)), atol=1e-3, rtol=1e-3
    )
    assert network(grey).shape == (1, 5)
    with pytest.raises(rk.UserError, match="change of plain"):
        rk.create("resnet18", pretrained=True, plain=True)


def test_each_repository_is_timms_model_of_that_name():
    for name, place in REPOSITORIES.items():
        assert timm.get_pretrained_cfg(place.removeprefix("timm/")).num_classes == 1000
        assert architecture(place.removeprefix("timm/").partition(".")[0]).name == name


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        ("blurred", {"architecture": "resnetblur50"}, "resnetblur50"),
        ("vit", {"model_type": "vit"}, "not a ResNet"),
        ("odd", {"architecture": "resnet18"}, "cannot be understood"),
    ],
)
def test_other_networks_are_refused(repository, name, config, message):
    (repository(f"someone/{name}") / "config.json").write_text(json.dumps(config))
    with pytest.raises(rk.UserError, match=message):
        rk.load(f"hf:someone/{name}")


def test_without_weights_there_is_an_error_and_no_random_network(repository):
    with pytest.raises(rk.UserError, match=r"(?s)timm/resnet34.*resnet import"):
        rk.create("resnet34", pretrained=True)
    with pytest.raises(rk.UserError, match="no pretrained weights"):
        rk.create("resnet20", pretrained=True)
