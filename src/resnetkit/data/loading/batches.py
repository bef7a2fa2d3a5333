"""Batches for training and for scoring. Pictures on disk are read ahead while the network works."""

from collections.abc import Iterator

import numpy as np
import torch

from resnetkit.data.images.preprocessing import Preprocessing
from resnetkit.data.loading.augmentation import DRAWS, Augmentation
from resnetkit.data.loading.order import Order
from resnetkit.data.loading.pictures import Pictures
from resnetkit.data.loading.transfer import send
from resnetkit.support.prefetch import prefetch
from resnetkit.support.threads import thread_quota

MAX_READERS = 8
Batch = tuple[torch.Tensor, torch.Tensor]


class Batches:
    """The pictures in the batches of `order`, each a pure function of the seed, epoch, step and rank."""

    def __init__(
        self,
        pictures: Pictures | np.ndarray,
        order: Order,
        preprocessing: Preprocessing,
        augmentation: Augmentation | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        self.pictures, self.order, self.preprocessing = _as_pictures(pictures), order, preprocessing
        self.augmentation = augmentation or Augmentation()
        self.device = torch.device(device)
        self._flipped_first = order.random().integers(2, size=order.count)
        self._on_device = None
        if self.pictures.in_memory and _has_room(self.device, self.pictures.store.nbytes):  # type: ignore[union-attr]
            self._on_device = torch.tensor(np.ascontiguousarray(self.pictures.store), device=self.device)

    def __len__(self) -> int:
        return self.order.steps

    def batch(self, epoch: int, step: int) -> Batch:
        """Normalised float32 NCHW pictures, laid out channels-last, and their labels."""
        return self._finish(epoch, step, self._read(epoch, step))

    def epoch(self, epoch: int, start: int = 0) -> Iterator[Batch]:
        steps = range(start, len(self))
        readings = prefetch(lambda step: self._read(epoch, step), steps, _readers(self.pictures))
        for step, pictures in zip(steps, readings, strict=True):
            yield self._finish(epoch, step, pictures)

    def _read(self, epoch: int, step: int) -> torch.Tensor:
        indices = self.order.indices(epoch, step)[self.order.share]
        if self._on_device is not None:
            return self._on_device[self._send(self.pictures.rows[indices])]
        return torch.from_numpy(self.pictures[indices])

    def _finish(self, epoch: int, step: int, pictures: torch.Tensor) -> Batch:
        everyone = self.order.indices(epoch, step)
        indices = everyone[self.order.share]
        labels = self._send(self.order.labels[indices])
        if self.augmentation == Augmentation():
            return self.preprocessing.normalise(self._send(pictures)), labels
        draws = self.order.random(epoch, step).random((len(everyone), DRAWS + 1))[self.order.share]
        if self.augmentation.flip == "alternate":
            mirrored = (self._flipped_first[indices] + epoch) % 2 == 1
        else:
            mirrored = draws[:, DRAWS] < (0.5 if self.augmentation.flip == "random" else 0)
        return self.augmentation.apply(self._send(pictures), self.preprocessing, mirrored, draws), labels

    def _send(self, tensor: np.ndarray | torch.Tensor) -> torch.Tensor:
        return send(tensor, self.device)


def in_order(
    pictures: Pictures | np.ndarray,
    preprocessing: Preprocessing,
    batch_size: int,
    device: torch.device | str = "cpu",
) -> Iterator[torch.Tensor]:
    """Every picture once, normalised and otherwise unchanged."""
    pictures = _as_pictures(pictures)
    parts = (slice(start, start + batch_size) for start in range(0, len(pictures), batch_size))
    for batch in prefetch(pictures.__getitem__, parts, _readers(pictures)):
        yield preprocessing.normalise(send(batch, torch.device(device)))


def _as_pictures(pictures: Pictures | np.ndarray) -> Pictures:
    return Pictures.of(pictures) if isinstance(pictures, np.ndarray) else pictures


def _has_room(device: torch.device, size: int) -> bool:
    """Whether a GPU can keep so many bytes of pictures, and still have most of its memory for the network."""
    return device.type == "cuda" and size < torch.cuda.mem_get_info(device)[0] / 4


def _readers(pictures: Pictures) -> int:
    return 0 if pictures.in_memory else min(thread_quota(), MAX_READERS)
