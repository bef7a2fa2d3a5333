import numpy as np
import pytest
import torch
from PIL import Image

from resnetkit.data import Preprocessing
from resnetkit.inference import Classifier
from resnetkit.models import architecture, build
from tests.data.making import photo


@pytest.fixture(autouse=True)
def picture_cache(tmp_path, monkeypatch):
    """Pictures and features go here. Compiled kernels stay where they are."""
    monkeypatch.setattr("resnetkit.data.loading.cache.cache_folder", lambda: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def earlier(tmp_path_factory):
    """Makes the file of a tiny ResNet that takes 32 pixels. One that is `blind` has a useless last stage."""

    def make(blind=False):
        torch.manual_seed(0)
        design = architecture(
            "resnet18", layers=(1, 1, 1, 1), widths=(8, 8, 16, 16), stem_width=8, num_classes=2
        )
        network = build(design)
        network(torch.randn(8, 3, 32, 32))  # moves the batch-norm statistics off their defaults
        for parameter in network.layer4.parameters() if blind else ():
            parameter.data.zero_()
        path = tmp_path_factory.mktemp("earlier") / "model.safetensors"
        preprocessing = Preprocessing((32, 32), mean=(0.4, 0.5, 0.6), std=(0.3, 0.3, 0.3))
        Classifier(network.eval(), design, ("old", "older"), preprocessing).save(path)
        return path

    return make


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Photos tinted by their class. `train/red/misfiled.png` is blue, and two in `val/red` are not red."""
    root = tmp_path_factory.mktemp("photos")
    names = [
        f"{split}/{n}" for split, count in (("train", 105), ("val", 21), ("test", 15)) for n in range(count)
    ]
    for seed, name in enumerate(names):
        pixels = np.asarray(photo(seed)) // 3
        pixels[..., seed % 3] += 150
        label = ("red", "green", "blue")[seed % 3]
        split, number = name.split("/")
        if name in ("train/2", "val/1", "val/2"):
            label, number = "red", "misfiled" if split == "train" else number
        (root / split / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / split / label / f"{number}.png")
    return root
