"""Networks of torchvision, timm and Transformers in the wrappers that people save."""

import argparse
import copy
import json
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch import nn
from torch.nn.utils import prune
from torch.testing import assert_close
from torchvision import transforms
from torchvision.models.resnet import BasicBlock, Bottleneck

import resnetkit as rk

IMAGES = torch.randn(3, 3, 48, 48, generator=torch.Generator().manual_seed(0))
WIDTHS = (8, 8, 16, 24)  # the second stage only halves the map
FEATURES = WIDTHS[-1]


def settled(model):
    """With a scale, a shift and statistics in each batch norm, so that no two can change places."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            for tensor in (module.weight, module.running_var):
                tensor is None or nn.init.uniform_(tensor, 0.7, 1.5)
            for tensor in (module.bias, module.running_mean):
                tensor is None or nn.init.normal_(tensor, 0, 0.2)
    return model.eval()


def resnet(block="BasicBlock", classes=5, layers=(2, 1, 2, 1), **options):
    block = getattr(timm.models.resnet, block)
    return timm.models.ResNet(block, layers, num_classes=classes, channels=WIDTHS, **options)


def named(**parts):
    return nn.Sequential(OrderedDict(parts))


def body(model=None):
    """As transfer learning cuts it: numbered, and ending in the pool."""
    return nn.Sequential(*list((model or resnet()).children())[:-1])


def with_head(*layers):
    model = resnet()
    model.fc = nn.Sequential(*layers)
    return model


def prefixed(prefix, model):
    return {f"{prefix}.{name}": tensor for name, tensor in model.state_dict().items()}


class ConcatPool(nn.Module):
    def forward(self, x):
        return torch.cat([x.amax((2, 3)), x.mean((2, 3))], 1)


def fastai():
    first = (
        nn.BatchNorm1d(2 * FEATURES),
        nn.Dropout(),
        nn.Linear(2 * FEATURES, FEATURES, bias=False),
        nn.ReLU(),
    )
    second = nn.BatchNorm1d(FEATURES), nn.Dropout(), nn.Linear(FEATURES, 5, bias=False)
    return nn.Sequential(body()[:-1], nn.Sequential(ConcatPool(), nn.Flatten(), *first, *second))


class OwnBlock(nn.Module):
    """As tutorials write it: other names, biases, and the shortcut first."""

    def __init__(self, before, after, stride, norm):
        super().__init__()
        projection = nn.Sequential(nn.Conv2d(before, after, 1, stride), norm(after))
        self.skip = projection if stride > 1 else nn.Identity()
        self.c1, self.c2 = nn.Conv2d(before, after, 3, stride, 1), nn.Conv2d(after, after, 3, 1, 1)
        self.b1, self.b2 = nn.BatchNorm2d(after), nn.BatchNorm2d(after, affine=False)

    def forward(self, x):
        return (self.b2(self.c2(self.b1(self.c1(x)).relu())) + self.skip(x)).relu()


def own_code(norm=nn.BatchNorm2d):
    stem = nn.Sequential(nn.Conv2d(3, 8, 3, 1, 1), nn.BatchNorm2d(8), nn.ReLU())
    shapes = (8, 8, 1), (8, 12, 2), (12, 12, 2), (12, 12, 1), (12, 12, 1), (12, 20, 2)
    blocks = nn.Sequential(*(OwnBlock(*shape, norm) for shape in shapes))
    return named(
        stem=stem, blocks=blocks, gap=nn.AdaptiveAvgPool2d(1), flat=nn.Flatten(), out=nn.Linear(20, 5)
    )


def transformers_resnet(**options):
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(embedding_size=8, hidden_sizes=[16, 16, 32], depths=[2, 1, 2], **options)
    return ResNetForImageClassification(config)


def linear(*widths):
    return nn.Linear(*widths)


NETWORKS = {
    "torchvision's body": lambda: named(
        features=body(torchvision.models.ResNet(BasicBlock, [1, 2, 1, 1])),
        flat=nn.Flatten(),
        classifier=linear(512, 5),
    ),
    "resnext's body": lambda: named(
        features=body(torchvision.models.ResNet(Bottleneck, [2, 1, 1, 1], groups=2, width_per_group=4)),
        flat=nn.Flatten(),
        classifier=linear(2048, 5),
    ),
    "resnet-d's body": lambda: named(
        encoder=body(resnet("Bottleneck", stem_type="deep", stem_width=4, avg_down=True)), head=linear(96, 5)
    ),
    "timm's backbone": lambda: named(backbone=resnet(classes=0), head=linear(FEATURES, 5)),
    "timm's two pools": lambda: resnet(global_pool="catavgmax"),
    "after imagenet's head": lambda: named(backbone=resnet(classes=1000), classifier=linear(1000, 5)),
    "transformers": lambda: transformers_resnet(layer_type="basic"),
    "transformers' bottlenecks": transformers_resnet,
    "fastai": fastai,
    "own code": own_code,
    "bare projections": lambda: own_code(nn.Identity),
    "dropout": lambda: with_head(nn.Dropout(), linear(FEATURES, 5)),
    "no relu": lambda: with_head(linear(FEATURES, 7), linear(7, 5)),
    "three layers": lambda: with_head(
        *(linear(FEATURES, FEATURES), nn.BatchNorm1d(FEATURES), nn.ReLU(), nn.Dropout()),
        *(linear(FEATURES, 9), nn.ReLU(), nn.BatchNorm1d(9), linear(9, 5)),
    ),
}
SAVES = {
    "state dict": lambda model, path: torch.save(model.state_dict(), path),
    "whole": torch.save,
    "safetensors": lambda model, path: safetensors.torch.save_file(model.state_dict(), path),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def imported(tmp_path):
    def run(content, save=torch.save, **options):
        save(content, tmp_path / "in")
        return rk.import_checkpoint(tmp_path / "in", tmp_path / "out", overwrite=True, **options)

    return run


def assert_same(result, model, images=IMAGES):
    expected = model(images)
    ours = rk.load(result.path, device="cpu").network(images.expand(-1, 3, -1, -1))
    assert_close(ours, getattr(expected, "logits", expected), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("kind", NETWORKS)
def test_the_network_is_found_whatever_its_names(imported, kind, save):
    model = settled(NETWORKS[kind]())
    assert_same(imported(model, SAVES[save]), model)


@settings(max_examples=10)
@given(
    st.sampled_from(["BasicBlock", "Bottleneck"]),
    st.lists(st.integers(1, 3), min_size=4, max_size=4),
    st.randoms(),
)
def test_no_name_matters(tmp_path_factory, block, layers, random):
    model, folder, words = settled(resnet(block, layers=layers)), tmp_path_factory.mktemp("names"), {}

    def disguised(name):
        *parts, last = name.split(".")
        return ".".join(
            [
                *(words.setdefault(part, f"x{random.random():.3f}{len(words)}"[3:] + "x") for part in parts),
                last,
            ]
        )

    torch.save({disguised(name): tensor for name, tensor in model.state_dict().items()}, folder / "in")
    assert_same(rk.import_checkpoint(folder / "in", folder / "out"), model)


def test_a_training_scripts_things_are_passed_over_and_named(imported):
    model = settled(resnet())
    average = torch.optim.swa_utils.AveragedModel(settled(resnet()))
    optimiser = torch.optim.Adam(model.parameters())
    model(IMAGES).sum().backward()
    optimiser.step()
    beside = {"criterion.weight": torch.ones(5), "accuracy.tp": torch.ones(5)} | prefixed("ema", average)
    content = {
        "state_dict": beside | prefixed("model", nn.DataParallel(model)),
        "optimizer_states": [optimiser.state_dict()],
        "hyper_parameters": argparse.Namespace(
            data=Path("photos"), transform=torchvision.transforms.ToTensor()
        ),
        "rng": (torch.get_rng_state(), np.random.default_rng(0), np.arange(3)),
    }
    result = imported(content)
    assert_same(result, model.cpu())
    said = " ".join(result.assumptions)
    assert all(
        word in said for word in ("criterion", "accuracy", "ema", "optimizer_states", "hyper_parameters")
    )
    assert_same(imported(content, skip="state_dict.model"), average.eval())


def test_the_option_that_is_printed_gives_the_other_network(imported):
    first, second = (settled(named(features=body(), head=linear(FEATURES, 5))) for _ in range(2))
    content = {"other": second.state_dict(), "state_dict": first.state_dict(), "extra": torch.ones(2)}
    result = imported(content)
    assert_same(result, first)
    assert "(--set skip=state_dict)" in result.assumptions[0]
    assert_same(imported(content, skip="state_dict,extra"), second)


def test_parts_that_are_saved_apart_or_twice(imported):
    backbone, head = resnet(classes=1000), linear(FEATURES, 5)
    model = settled(named(features=body(backbone), head=head))
    assert_same(imported({"encoder": model.features.state_dict(), "fc": head.state_dict()}), model)
    assert_same(imported(prefixed("resnet", backbone) | model.state_dict()), model)
    projector = nn.Sequential(
        linear(FEATURES, FEATURES), nn.BatchNorm1d(FEATURES), nn.ReLU(), linear(FEATURES, 8)
    )
    assert_same(imported(prefixed("projector", projector) | model.state_dict()), model)


def test_a_grey_stem_with_a_bias_and_one_mean(imported):
    model = resnet()
    model.conv1 = nn.Conv2d(1, 64, 7, 2, 3)
    result = imported(settled(model).state_dict(), mean=0.13, std=[0.31])
    assert_same(result, model, IMAGES[:, :1])
    assert result.classifier.preprocessing.mean == (0.13,) * 3


def test_a_stem_for_many_bands_needs_their_statistics(imported):
    model, scan = resnet(), np.random.default_rng(0).integers(0, 10_000, (32, 32, 13), np.uint16)
    model.conv1 = nn.Conv2d(13, 64, 7, 2, 3, bias=False)
    with pytest.raises(rk.UserError, match="their --mean and --std"):
        imported(settled(model).state_dict())
    options = {"mean": 0, "std": 1, "size": 32, "fit": "stretch", "value_range": (0, 10_000), "deep": True}
    (answer,) = rk.predict(imported(model.state_dict(), **options).path, scan)
    expected = model(torch.tensor(scan / 10_000, dtype=torch.float32).permute(2, 0, 1)[None]).softmax(1)
    assert answer.probability == pytest.approx(expected.max().item(), abs=1e-5)


def test_one_logit_is_the_second_classes(imported):
    model = settled(resnet(classes=1))
    classifier = imported(model.state_dict(), classes=["sound", "cracked"]).classifier
    assert_close(classifier.network(IMAGES).softmax(1)[:, 1:], model(IMAGES).sigmoid())


@pytest.mark.parametrize("outputs", [1, 3])
def test_outputs_can_be_labels_or_numbers(imported, outputs):
    model, picture = settled(resnet(classes=outputs)), Image.effect_noise((32, 32), 60).convert("RGB")
    options = {"classes": "abc"[:outputs], "size": 32, "fit": "stretch", "mean": 0, "std": 1}
    expected = model(torchvision.transforms.functional.to_tensor(picture)[None])[0].detach()
    (answer,) = rk.predict(imported(model.state_dict(), task="multi-label", **options).path, picture)
    assert list(answer.probabilities.values()) == pytest.approx(expected.sigmoid().tolist(), abs=1e-4)
    (answer,) = rk.predict(imported(model.state_dict(), task="regression", **options).path, picture)
    assert list(answer.values.values()) == pytest.approx(expected.tolist(), abs=1e-3)
    assert answer.intervals is None


def test_what_no_tensor_shows_can_be_said(imported):
    model = settled(with_head(linear(FEATURES, 7), nn.Dropout(), linear(7, 5)))
    assert "fc.0, ReLU, fc.2 (--set head_relu" in " ".join(imported(model.state_dict()).assumptions)
    assert_same(imported(model.state_dict(), head_relu=False), model)
    assert_same(imported(model), model)
    first = settled(transformers_resnet(downsample_in_bottleneck=True))
    assert_same(imported(first), first)


@settings(max_examples=20)
@given(st.sampled_from(["fastai", "own code", "three layers"]), st.randoms(use_true_random=False))
def test_a_file_with_odd_tensors_is_imported_or_refused_in_words(tmp_path_factory, kind, random):
    tensors, folder = NETWORKS[kind]().state_dict(), tmp_path_factory.mktemp("odd")
    for name in random.sample(list(tensors), random.choice([1, 2, len(tensors) - 3])):
        tensors[name] = torch.ones([random.choice([0, 1, 3, 8]) for _ in range(random.randrange(5))])
        if random.random() < 0.5:
            del tensors[name]
    torch.save(tensors, folder / "in")
    with suppress(rk.UserError):
        network = rk.import_checkpoint(folder / "in", folder / "out").classifier.network
        assert network(IMAGES).isfinite().all()


def adding(**tensors):
    return lambda: resnet().state_dict() | {key.replace("_", "."): value for key, value in tensors.items()}


def with_pool(pool):
    model = resnet()
    model.maxpool = pool
    return model


def stack():
    units = [(nn.Conv2d(a, b, 3), nn.BatchNorm2d(b)) for a, b in ((3, 8), (8, 8), (8, 8), (8, 16), (16, 16))]
    return nn.Sequential(*(layer for unit in units for layer in unit), linear(16, 5)).state_dict()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: resnet(block_args={"attn_layer": "se"}).state_dict(), r"layer1\.0\.se\.fc1"),
        (
            lambda: (
                body(resnet(block_args={"attn_layer": "eca"})).state_dict()
                | prefixed("fc", linear(FEATURES, 5))
            ),
            r"4\.0\.se",
        ),
        (adding(pooling_p=torch.ones(1)), "lacks: pooling"),
        (adding(norm_weight=torch.ones(FEATURES)), "lacks: norm"),
        (adding(attention_weight=torch.ones(1, FEATURES, 1, 1)), "attention"),
        (adding(fusion_weight=torch.ones(5, FEATURES + 2)), "lacks: fusion"),
        (adding(age_weight=torch.ones(2, FEATURES)), "several heads: fc, age.\n.*skip=age"),
        (lambda: resnet(classes=0).state_dict(), "has no head"),
        (lambda: resnet(in_chans=4).state_dict(), "takes 4 bands"),
        (lambda: resnet(act_layer=nn.SiLU), "is a SiLU"),
        (lambda: resnet(global_pool="max"), "is a AdaptiveMaxPool2d"),
        (lambda: resnet(global_pool="avgmax"), "is a AdaptiveAvgMaxPool2d"),
        (lambda: with_pool(nn.MaxPool2d(2)), "maxpool has kernel_size 2"),
        (lambda: with_pool(nn.Identity()), "maxpool is a Identity"),
        (lambda: resnet(output_stride=8), r"layer3\.0\.conv1 has stride"),
        (lambda: {"arch": "resnetblur18", "state_dict": resnet().state_dict()}, "is a resnetblur18"),
        (lambda: named(a=resnet(classes=0), b=resnet(classes=0), fc=linear(2 * FEATURES, 5)), "joins two"),
        (lambda: body(rk.create("wrn10-2")).state_dict(), "no ResNet of a known kind"),
        (stack, "no ResNet of a known kind"),
        (lambda: timm.create_model("regnetx_002").state_dict(), "ResNet|does not fit"),
        (lambda: timm.create_model("mobilenetv3_small_050").state_dict(), "ResNet"),
        (lambda: timm.create_model("test_convnext").state_dict(), "ResNet"),
    ],
)
def test_what_would_answer_otherwise_is_refused(imported, content, message):
    with pytest.raises(rk.UserError, match=message):
        imported(content())


NAMES = ["1", "10", "2", "zebra", "Äsche"]


@pytest.mark.parametrize(
    "beside",
    [
        {
            "classes": sorted(NAMES, reverse=True),
            "class_to_idx": {n: NAMES.index(n) for n in reversed(NAMES)},
        },
        {"class_counts": [3, 1, 4, 2, 0], "idx_to_class": dict(enumerate(NAMES))},
        {"hyper_parameters": argparse.Namespace(class_names=tuple(NAMES))},
        {"label_encoder": argparse.Namespace(classes_=np.array(NAMES))},
        {"vocab": np.array(NAMES, object)},
    ],
)
def test_class_names_come_from_the_file(imported, beside):
    assert list(imported({"model": resnet().state_dict(), **beside}).classifier.classes) == NAMES


def test_class_names_beside_the_file_and_a_mean_inside_it(imported, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"id2label": dict(enumerate(NAMES))}))
    buffers = {"mean": torch.full((1, 3, 1, 1), 0.25), "std": torch.full((1, 3, 1, 1), 0.5)}
    classifier = imported(prefixed("net", resnet()) | buffers).classifier
    assert (list(classifier.classes), classifier.preprocessing.mean) == (NAMES, (0.25,) * 3)


def test_a_network_with_fastais_head_explains_and_fine_tunes(imported, tmp_path):
    path = imported(copy.deepcopy(settled(fastai())), size=32).path
    pictures = np.random.default_rng(0).integers(0, 256, (12, 32, 32, 3), np.uint8)
    rk.explain(path, pictures[:1], out=tmp_path / "maps")
    assert list((tmp_path / "maps").glob("*.*"))
    options = {"recipe": "finetune", "epochs": 1, "accelerate": False, "flip": False}
    run = rk.train((pictures, np.arange(12) % 2), model=str(path), out=tmp_path / "run", **options)
    assert rk.load(run).classes == ("0", "1")


@pytest.mark.parametrize(
    ("beside", "size", "fit", "fraction"),
    [
        ({"args": argparse.Namespace(img_size=128, batch_size=64)}, (128, 128), "crop", 0.875),
        ({"config": {"input_size": (3, 96, 128)}}, (96, 128), "crop", 0.875),
        ({"transform": transforms.Compose([transforms.Resize((96, 64))])}, (96, 64), "stretch", 1),
        ({"steps": [transforms.Resize(128), transforms.CenterCrop(96)]}, (96, 96), "crop", 0.75),
        ({"img_size": 128, "crop_size": 96}, (224, 224), "crop", 0.875),
        (
            {"input_size": FEATURES, "pretrained_cfg": {"input_size": (3, 176, 176)}},
            (224, 224),
            "crop",
            0.875,
        ),
    ],
)
def test_the_size_comes_from_the_file(imported, beside, size, fit, fraction):
    content = {"model": resnet().state_dict(), **beside}
    made = imported(content).classifier.preprocessing
    assert (made.size, made.fit, made.crop_fraction) == (size, fit, fraction)
    assert imported(content, size=80).classifier.preprocessing.size == (80, 80)


def test_a_saved_folder_of_transformers_is_read_with_its_configuration(tmp_path):
    model = settled(transformers_resnet(downsample_in_bottleneck=True))
    model.save_pretrained(folder := tmp_path / "saved")
    assert_same(rk.import_checkpoint(folder, tmp_path / "bare"), model)
    processor = {"size": {"shortest_edge": 96}, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    made = rk.import_checkpoint(folder / "model.safetensors", tmp_path / "out").classifier.preprocessing
    assert (made.size, made.interpolation, made.std) == ((96, 96), "bicubic", (0.25,) * 3)
    with pytest.raises(rk.UserError, match="the checkpoint itself"):
        rk.import_checkpoint(folder, folder / "model.safetensors", overwrite=True)


def test_a_pruned_and_profiled_network(imported):
    model = settled(resnet())
    for module in model.modules():
        module.register_buffer("total_ops", torch.zeros(1))
        if isinstance(module, nn.Conv2d | nn.Linear):
            prune.l1_unstructured(module, "weight", 0.3)
    assert_same(result := imported(model.state_dict()), model)
    assert "weight_" not in " ".join(result.assumptions)
