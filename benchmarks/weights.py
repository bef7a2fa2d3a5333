"""Holds resnetkit's models and weights against their sources, at full size.

    python benchmarks/weights.py PHOTO CIFAR10 CHECKPOINT...

Compares logits with torchvision, timm and Transformers, and counts the CIFAR-10 test images that each
imported checkpoint gets right, on stock PyTorch and on the kernels. It downloads three pretrained models.
"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
import transformers
from PIL import Image

import resnetkit as rk
from resnetkit.data import open_dataset
from resnetkit.inference.export.state_dict import TORCHVISION_NAMES
from resnetkit.inference.importing.converting import from_checkpoint
from resnetkit.inference.weights import network_with
from resnetkit.models import architecture


def report(name, ours, theirs):
    print(f"{name:28} relative difference of logits {(ours - theirs).norm() / theirs.norm():.1e}", flush=True)


def against_torchvision():
    images = torch.randn(2, 3, 64, 64)
    for name in TORCHVISION_NAMES:
        theirs = torchvision.models.get_model(name).eval()
        report(name, network_with(architecture(name), theirs.state_dict(), name)(images), theirs(images))


def against_publishers(photo):
    """Each side starts from the file, and uses its own preprocessing."""
    image = Image.open(photo).convert("RGB")
    for repository in ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "microsoft/resnet-50"):
        if repository.startswith("timm"):
            model = timm.create_model(f"hf-hub:{repository}", pretrained=True).eval()
            theirs = model(
                timm.data.create_transform(**timm.data.resolve_model_data_config(model))(image)[None]
            )
        else:
            inputs = transformers.ConvNextImageProcessorPil.from_pretrained(repository)(
                image, return_tensors="pt"
            )
            theirs = transformers.ResNetForImageClassification.from_pretrained(repository)(**inputs).logits
        ours = rk.load(f"hf:{repository}", device="cpu")
        report(repository, ours.scorer.score(ours.preprocessing.load(photo)[None]).logits, theirs)


def count_right(data, checkpoint):
    classifier, _ = from_checkpoint(Path(checkpoint))
    test = open_dataset(data).splits["test"]
    batches = np.array_split(test.pictures(classifier.preprocessing)[:], 100)
    for path, network in (("stock", classifier.network), ("kernels", rk.accelerate(classifier.network))):
        said = torch.cat([network(classifier.preprocessing.normalise(batch)).argmax(1) for batch in batches])
        print(
            f"{Path(checkpoint).name:28} {path:8} {(said.numpy() == test.labels).sum():,} right", flush=True
        )


if __name__ == "__main__":
    photo, data, *checkpoints = sys.argv[1:]
    with torch.no_grad():
        against_torchvision()
        against_publishers(photo)
        for checkpoint in checkpoints:
            count_right(data, checkpoint)
