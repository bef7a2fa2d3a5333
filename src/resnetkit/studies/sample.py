"""The pictures that a study works on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from resnetkit.data import Dataset, Preprocessing, Split, in_order
from resnetkit.inference.prediction.scoring import device_of
from resnetkit.support.errors import UserError
from resnetkit.support.progress import Progress
from resnetkit.training.memory import free_memory, kept_for_backward

BATCH_PIXELS = 128 * 32 * 32


@dataclass(frozen=True)
class SampleInfo:
    """Which pictures a result is from, so that its page can say if they were fewer or smaller."""

    data: str
    split: str
    images: int
    available: int
    size: tuple[int, int]
    original_size: tuple[int, int]


@dataclass(frozen=True, eq=False)
class Sample:
    pictures: np.ndarray  # uint8 NHWC
    labels: np.ndarray
    fingerprints: np.ndarray
    preprocessing: Preprocessing
    origin: SampleInfo

    @property
    def chance(self) -> float:
        """The error of always answering with the commonest class."""
        return 1 - int(np.bincount(self.labels).max()) / len(self.labels)

    def check_room(self, network: nn.Module, share: float = 1.0) -> None:
        """Refuse a batch of them all if this `share` of what a backward pass keeps would not fit."""
        if device_of(network).type != "cpu":  # other devices refuse by themselves
            return
        one, two = (
            kept_for_backward(network, self.preprocessing.normalise(self.pictures[rows]).requires_grad_())[1]
            for rows in ([0], [0, 0])
        )
        needed, room = share * (two - one) * len(self.labels), free_memory()
        if needed > room:
            raise UserError(
                f"{len(self.labels):,} pictures need about {needed / 1e9:,.1f} GB here, with "
                f"{room / 1e9:,.1f} GB free. Give fewer --images."
            )

    def tensors(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """All the pictures as one batch, and their labels."""
        images = self.preprocessing.normalise(self.pictures)
        return images.to(device), torch.tensor(self.labels, device=device)

    @torch.no_grad()
    def error(self, module: nn.Module, snapshot: Callable[[Tensor], Tensor] | None = None) -> float:
        """The share of wrong answers of `module`, which is put in evaluation mode."""
        size = max(BATCH_PIXELS // int(np.prod(self.origin.size)), 1)
        batches = in_order(self.pictures, self.preprocessing, size, device_of(module.eval()))
        answers = torch.cat([(snapshot or module)(images).argmax(1) for images in batches])
        return float((answers.cpu().numpy() != self.labels).mean())


def sample(split: Split, count: int, preprocessing: Preprocessing, progress: Progress) -> Sample:
    """Up to `count` pictures, evenly from the classes, and the same ones every time."""
    chosen = split.sample(count)
    pictures = np.empty((len(chosen), *preprocessing.shape), preprocessing.pixel_format.dtype)
    with progress.task("Choosing pictures", len(chosen), "images") as advance:
        for index, picture in enumerate(pictures):
            picture[:] = preprocessing.load(chosen.dataset.store.images[int(chosen.rows[index])])
            advance(1)
    dataset = split.dataset
    origin = SampleInfo(dataset.name, split.name, len(chosen), len(split), preprocessing.size, dataset.size)
    return Sample(pictures, chosen.labels, chosen.fingerprints, preprocessing, origin)


def shrunk(dataset: Dataset, side: int) -> Preprocessing:
    """Whole pictures of at most `side` pixels each way, standardised as the training split is."""
    mean, std = dataset.train.statistics()
    size = min(dataset.size[0], side), min(dataset.size[1], side)
    return Preprocessing(size, mean=mean, std=std).with_format(dataset.preprocessing.pixel_format)
