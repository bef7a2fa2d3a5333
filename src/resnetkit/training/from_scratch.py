"""Trains a whole network from its starting weights, which is what every recipe but `finetune` does."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from resnetkit.data import Dataset, Preprocessing, Split
from resnetkit.data.images.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from resnetkit.inference import Classifier, evaluate
from resnetkit.models import QuickNet, architecture, build
from resnetkit.support.errors import UserError
from resnetkit.training.config import Typed
from resnetkit.training.job import Job
from resnetkit.training.loop import Batches, Validate
from resnetkit.training.trimming import live_taps, may_trim, trimmed
from resnetkit.training.whitening import fit_whitening

WHITENING_PIXELS = 500_000
WATCHED_IMAGES = 1000  # of the validation split, scored after each epoch
FIXED_STATISTICS = {
    "half": ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
    "imagenet": (IMAGENET_MEAN, IMAGENET_STD),
}


def describe_model(dataset: Dataset, name: str, options: Typed, defaults: Typed) -> dict[str, Any]:
    """Every field of the architecture but those that the data decides: `options`, over a recipe's own."""
    facts = {"num_classes": len(dataset.classes), "in_channels": 3}
    for key, value in facts.items():
        if options.get(key, value) != value:
            raise UserError(f"The data decides {key}, and makes it {value}.")
    if dataset.small and architecture(name).image_size > 32:
        defaults = {"stem": "small"} | defaults
    fields = asdict(architecture(name, **defaults | options | facts))
    return {key: value for key, value in fields.items() if key not in (*facts, "name")}


def train_from_scratch(job: Job) -> Classifier:
    recipe, dataset = job.recipe, job.dataset
    design, network = None, job.module
    if network is None:
        design = architecture(job.model, **job.model_options, num_classes=len(dataset.classes))
        network = build(design)
    job.check(network.to(job.device), (3, *recipe.size))
    example = torch.zeros(1, 3, *recipe.size, device=job.device)

    preprocessing = preprocessing_for(job)
    if isinstance(network, QuickNet):
        sample = spread(dataset.train, WHITENING_PIXELS // (recipe.size[0] * recipe.size[1]))
        images = preprocessing.normalise(sample.pictures(preprocessing)[:])
        images = images.to(job.device) if job.device.type == "cuda" else images  # MPS has no float64
        fit_whitening(network.whiten, images, recipe.whitening_epsilon)

    classifier = Classifier(network, design, dataset.classes, preprocessing, recipe.views)
    classifier.scorer.may_accelerate = job.settings.accelerate
    batches = batches_for(job, network, preprocessing)
    with trimmed(live_taps(network, example) if design and may_trim(recipe) else {}):
        fast = job.fast(network, recipe.epochs)
        job.trainer(network).fit(fast, batches, recipe, validate=watcher(classifier, dataset))
    return classifier


def batches_for(job: Job, network: nn.Module, preprocessing: Preprocessing) -> Batches:
    """The training batches, in the fastest layout that the network takes."""
    batches, example = job.batches(preprocessing), torch.zeros(1, 3, *job.recipe.size, device=job.device)
    return batches if make_channels_last(network, example) else ChannelsFirst(batches)


@torch.no_grad()
def make_channels_last(module: Any, example: Tensor) -> bool:
    """Lay the module out the faster way, unless it then fails, as one that flattens with `view` does."""
    try:
        module.to(memory_format=torch.channels_last).eval()(example.to(memory_format=torch.channels_last))
    except RuntimeError:
        module.to(memory_format=torch.contiguous_format)
        return False
    return True


@dataclass(frozen=True)
class ChannelsFirst:
    """The same batches in PyTorch's usual layout."""

    batches: Batches

    def __len__(self) -> int:
        return len(self.batches)

    def epoch(self, epoch: int, start: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
        return ((inputs.contiguous(), labels) for inputs, labels in self.batches.epoch(epoch, start))


def preprocessing_for(job: Job) -> Preprocessing:
    recipe, sized = job.recipe, replace(job.dataset.preprocessing, size=job.recipe.size)
    train = replace(job.dataset, preprocessing=sized).train
    pictures = train.pictures(sized, job.progress)
    mean, std = FIXED_STATISTICS.get(recipe.normalise) or train.statistics()
    preprocessing = replace(sized, mean=mean, std=std)
    if recipe.normalise != "pixels":
        return preprocessing
    total = sum(pictures[start : start + 256].sum(0, np.int64) for start in range(0, len(train), 256))
    return replace(preprocessing, mean_image=tuple(np.round(total / (255 * len(train)), 5).ravel().tolist()))


def spread(split: Split, count: int) -> Split:
    """At most `count` pictures from all over the split, the same ones every time."""
    return split.subset(np.sort(np.random.default_rng(0).permutation(len(split))[: max(count, 1)]))


def watcher(classifier: Classifier, dataset: Dataset) -> Validate | None:
    """Scores for the curves. They decide nothing: the last weights are kept."""
    if "validation" not in dataset.splits:
        return None
    watched = spread(dataset.splits["validation"], WATCHED_IMAGES)

    def validate() -> dict[str, float]:
        score = evaluate(classifier, watched, keep_copies=True)
        return {"validation_accuracy": score.value, "validation_loss": score.metrics.loss}  # type: ignore[attr-defined]

    return validate
