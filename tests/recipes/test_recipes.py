import tomllib
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torchvision
from torch.nn import functional as F

import resnetkit as rk
from resnetkit.data import Order, Preprocessing
from resnetkit.models import architecture
from resnetkit.recipes.model_choice import ModelChoice
from resnetkit.recipes.paper import Paper
from resnetkit.recipes.tutorial import Tutorial
from resnetkit.recipes.whitening import fit_whitening
from resnetkit.training.trimming import live_taps
from tests.training.helpers import TINY, Listener, blobs, records_of

pytestmark = pytest.mark.usefixtures("no_report")
CIFAR = SimpleNamespace(splits={"train": 0, "test": 0}, preprocessing=Preprocessing((32, 32)))


def config_of(run):
    return tomllib.loads((run.run / "config.toml").read_text())


# Batch norm over 4 values magnifies rounding some fiftyfold a step.
@pytest.mark.parametrize(("steps", "tolerance"), [(1, 0.01), (2, 0.15)])
def test_tutorial_is_the_tutorials_loop_on_torchvisions_network(steps, tolerance):
    (images, labels), heard = blobs(8, side=32), Listener()
    data = {"train": (images, labels), "test": blobs(6, seed=1, side=32)}
    run = rk.train(data, recipe="tutorial", epochs=steps / 2, log_every=2, progress=heard)

    torch.manual_seed(0)
    start = rk.create("resnet18", num_classes=3, init="default").state_dict()
    theirs = torchvision.models.resnet18(num_classes=3).double()
    theirs.load_state_dict(start)
    optimiser, losses = torch.optim.SGD(theirs.parameters(), lr=0.001, momentum=0.9), []
    for step in range(steps):
        chosen = Order(labels, 4).indices(0, step)
        inputs = (torch.tensor(images[chosen]).permute(0, 3, 1, 2).double() / 255 - 0.5) / 0.5
        optimiser.zero_grad()
        losses.append(F.cross_entropy(theirs(inputs), torch.tensor(labels[chosen])))
        losses[-1].backward()
        optimiser.step()

    classifier = rk.load(run)
    ours = classifier.network.state_dict()
    moved, missed = (
        torch.stack([(tensor - other[name]).norm() for name, tensor in theirs.named_parameters()]).norm()
        for other in (start, ours)
    )
    assert missed < tolerance * moved
    assert torch.equal(ours["layer4.1.conv1.weight"][:, :, 0], start["layer4.1.conv1.weight"][:, :, 0])
    assert records_of(run)[0]["loss"] == pytest.approx(sum(losses).item() / steps, abs=1e-3)
    assert any(note.startswith("Epoch 1, batch 2: mean loss") for note in heard.notes) == (steps == 2)
    assert classifier.calibration is None and classifier.views.count == 1
    counts = {name: len(prints) for name, prints in classifier.fingerprints.items()}
    assert counts == {"train": 8, "test": 6, "copies": 0}


def test_tutorials_numbers():
    recipe = Tutorial.defaults(CIFAR, ModelChoice("resnet18"))
    assert (recipe.steps(12_500), recipe.batch_size, recipe.log_every) == (25_000, 4, 2000)


def test_most_of_the_tutorials_weights_only_meet_padding():
    network = rk.ResNet(rk.ResidualBlock, [2, 2, 2, 2])
    taps = live_taps(network, torch.zeros(1, 3, 32, 32))
    network(torch.randn(4, 3, 32, 32)).square().sum().backward()
    for layer, window in taps.items():
        layer.weight.grad[:, :, *window] = 0
        assert not layer.weight.grad.any()
    dead = sum(layer.weight.numel() - layer.weight[:, :, *window].numel() for layer, window in taps.items())
    assert round(dead / 11_181_642, 2) == 0.62


@pytest.mark.parametrize(("model", "first_rate"), [("resnet56", 0.1), ("resnet110", 0.01)])
def test_papers_schedule(model, first_rate):
    recipe = Paper.defaults(CIFAR, ModelChoice(model, architecture(model)))
    steps = recipe.steps(50_000 // 128)
    rates = [
        recipe.lr * recipe.lr_scale(step, steps) for step in (0, 399, 400, 31_999, 32_000, 47_999, 48_000)
    ]
    assert steps == 64_000
    assert rates == pytest.approx([first_rate, first_rate, 0.1, 0.1, 0.01, 0.01, 0.001])


def test_paper_shortens_in_proportion_and_subtracts_the_mean_picture(data):
    run = rk.train(data, recipe="paper", model="resnet8", epochs=4, batch_size=48, progress=Listener())
    assert [record["lr"] for record in records_of(run)] == pytest.approx([0.1, 0.1, 0.01, 0.001])
    inputs = rk.load(run).preprocessing.normalise(blobs(96)[0])
    assert inputs.mean(0).abs().max() < 1e-3


def test_whitening_decorrelates_the_patches():
    torch.manual_seed(0)
    images, layer = F.avg_pool2d(torch.randn(50, 3, 12, 12), 3, 1), torch.nn.Conv2d(3, 24, 2, bias=False)
    fit_whitening(layer, images, 1e-9)
    outputs = layer(images).transpose(0, 1).flatten(1)
    torch.testing.assert_close(
        outputs[:12] @ outputs[:12].T / outputs.shape[1], torch.eye(12), atol=1e-4, rtol=0
    )
    torch.testing.assert_close(outputs[12:], -outputs[:12])


def arrows(count, seed):
    random, labels = np.random.default_rng(seed), np.arange(count) % 2
    images = random.integers(0, 60, (count, 16, 16, 3), np.uint8)
    for image, left, (top, start) in zip(images, labels, random.integers(1, 5, (count, 2)), strict=True):
        for column in range(5):
            image[top + column : top + 9 - column, start + 4 + (-column if left else column) + 2] = 255
    return images, labels


def test_mirror_image_classes_survive_and_an_option_overrides_the_decision():
    data, heard = {"train": arrows(120, 0), "test": arrows(40, 1)}, Listener()
    run = rk.train(data, progress=heard, epochs=6)
    assert run.accuracy >= 0.95
    assert config_of(run)["augmentation"]["flip"] == "none"
    assert any(note.startswith("Mirroring is off") for note in heard.notes)
    forced = rk.train(data, flip=True, progress=heard, **TINY)
    assert config_of(forced)["augmentation"]["flip"] == "alternate"
    assert (rk.load(run).views.count, rk.load(forced).views.count) == (1, 2)


def test_a_rare_class_is_learnt():
    images, labels = blobs(600, classes=2)
    keep = (labels == 0) | (np.arange(600) < 12)
    data = {"train": (images[keep], labels[keep]), "test": blobs(40, seed=1, classes=2)}
    assert rk.train(data, progress=Listener(), **TINY).balanced_accuracy >= 0.9


@pytest.mark.parametrize(
    ("recipe", "count", "options"),
    [
        ("quick", 2, {}),
        ("quick", 5, {"batch_size": 500}),
        ("accurate", 6, {"widths": (4, 4, 4), "flip": True}),
        ("tutorial", 5, {"widths": (4, 4, 4, 4)}),  # a last batch of one, on maps of one pixel
    ],
)
def test_tiny_sets_of_two_classes_train(recipe, count, options):
    data = {"train": blobs(count, classes=2), "test": blobs(3, seed=1, classes=2)}
    run = rk.train(data, recipe=recipe, epochs=2, progress=Listener(), **options)
    assert (run.split, run.total, run.classes) == ("test", 3, ["0", "1"])
    assert rk.load(run).views.count == 6 or recipe != "accurate"


def test_small_images_get_a_stem_made_for_them_unless_one_is_typed(data):
    options = {"model": "resnet18", "widths": (4, 4, 4, 4), "epochs": 1, "progress": Listener()}
    assert rk.load(rk.train(data, **options)).network.conv1.kernel_size == (3, 3)
    assert rk.load(rk.train(data, stem="imagenet", **options)).network.conv1.kernel_size == (7, 7)


def test_photos_train_from_scratch_on_random_crops(tmp_path, monkeypatch):
    from PIL import Image

    monkeypatch.setenv("RESNETKIT_CACHE", str(tmp_path / "cache"))
    for number, (image, label) in enumerate(zip(*blobs(45, side=80), strict=True)):
        (tmp_path / "photos" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "photos" / str(label) / f"{number}.png")
    options = {"size": 48, "widths": (8, 8, 8, 8), "epochs": 10, "lr": 0.02}
    run = rk.train("photos", recipe="scratch", progress=Listener(), **options)
    assert (run.split, run.accuracy) == ("validation", 1)
    config = config_of(run)
    assert config["recipe"]["schedule"] == "cosine" and config["augmentation"]["min_area"] < 1
