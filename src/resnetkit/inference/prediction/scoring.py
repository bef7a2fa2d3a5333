"""Runs a network on pictures. Everything that inference knows of a picture comes from this one pass."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from resnetkit.acceleration import worth_capturing
from resnetkit.data import Preprocessing
from resnetkit.gpu.switches import exactly
from resnetkit.inference.prediction.confidence import describe
from resnetkit.inference.prediction.views import Views
from resnetkit.models import Network, has_known_forward
from resnetkit.support.errors import UserError
from resnetkit.support.progress import SILENT, Progress, importing

BATCH_PIXELS = 32 * 224 * 224
LEAN_PIXELS = 8 * 224 * 224
MAX_BATCH = 256
GPU_BATCHES = 4  # times as large: enough to fill a GPU, and about half a gigabyte of maps
WORTH_ACCELERATING = 24 * 224 * 224  # pixels; for fewer, importing Numba takes longer than it saves
WORTH_FREEZING = 100 * 224 * 224  # pixels in one job, for a snapshot that serves only that job

type Body = Callable[[Tensor], tuple[Tensor, ...]]

# One batch at a time: each takes every core anyway, and a network's modes and hooks are shared state.
_TURN = threading.RLock()


class Scores(NamedTuple):
    logits: Tensor  # (N, classes), averaged over the views
    one_view_logits: Tensor
    features: Tensor  # (N, F): what the last linear layer takes
    embeddings: Tensor  # (N, D): the same, but without a covariance
    descriptors: Tensor  # (N, E): unit vectors, for the likeness of two pictures


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Have `network` alone, in evaluation mode, and then put each of its modules back as it was."""
    with _TURN, exactly(device_of(network)):
        training = [module for module in network.modules() if module.training]
        try:
            for module in training:
                module.training = False
            yield
        finally:
            for module in training:
                module.training = True


def device_of(network: nn.Module) -> torch.device:
    return next((tensor.device for tensor in network.parameters()), torch.device("cpu"))


def last_linear(network: nn.Module) -> nn.Linear | None:
    return next((m for m in reversed(list(network.modules())) if isinstance(m, nn.Linear)), None)


class _Parts(nn.Module):
    """One of our networks as (logits, features, embedding, and a vector for each stage)."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        *earlier, last = maps = self.network.stages(images)
        features, embeddings = self.network.pool_stages(maps), self.network.pool(last)
        # A hidden layer keeps only what tells the classes apart, so any picture looks like one of them.
        pooled = embeddings if getattr(self.network, "hidden", None) is None else last.mean((2, 3))
        stages = (stage.mean((2, 3)) for stage in earlier)
        return self.network.fc(features), features, embeddings, pooled, *stages


class Scorer(nn.Module):
    """From pictures (N, H, W, C) of the network's size to their `Scores`."""

    def __init__(self, network: nn.Module, preprocessing: Preprocessing, views: Views) -> None:
        super().__init__()
        self.network = network
        self.preprocessing = preprocessing
        self.views = views
        self.ours = has_known_forward(network)
        self.body = _Parts(network) if isinstance(network, Network) and self.ours else network
        self.may_accelerate = True
        self.pixels_so_far = 0
        self.is_private = False  # whether nobody else has the network
        self.snapshot: Body | None = None

    @property
    def batch_size(self) -> int:
        height, width = self.preprocessing.size
        times = GPU_BATCHES if device_of(self.network).type == "cuda" else 1
        return max(min(BATCH_PIXELS // (height * width), MAX_BATCH) * times // self.views.count, 1)

    @property
    def lean_batch_size(self) -> int:
        """For a run, whose process has much else in memory. A batch of 32 photos takes 0.6 GB more."""
        if device_of(self.network).type != "cpu":
            return self.batch_size
        return max(min(self.batch_size, LEAN_PIXELS // math.prod(self.preprocessing.size)), 1)

    def expect(
        self, count: int, progress: Progress = SILENT, int16: bool = False
    ) -> Callable[[np.ndarray], Scores]:
        """`score` for a job of `count` pictures, on the fast kernels once those are worth loading.

        With `int16`, a snapshot that serves only this job may multiply in it.
        """
        pixels = count * self.views.count * math.prod(self.preprocessing.size)
        with _TURN:
            self.pixels_so_far += pixels
            worth_it = self.pixels_so_far >= WORTH_ACCELERATING and device_of(self.network).type == "cpu"
            if self.snapshot is None and worth_it and self.may_accelerate:
                with importing(progress, "Numba"):
                    from resnetkit.acceleration import accelerate, freeze, is_recordable

                parts = _Parts(self.network) if isinstance(self.network, Network) and self.ours else None
                if parts and (self.is_private or pixels >= WORTH_FREEZING) and is_recordable(parts):
                    rounded = int16 and not self.is_private
                    snapshot = freeze(parts, progress, precision="int16" if rounded else "float32")
                    self.snapshot = snapshot if self.is_private else None
                    return partial(self.score, snapshot=snapshot)
                # Someone else's module gets a new hook in each call, which would need a new graph.
                capture = self.ours and worth_capturing(self.pixels_so_far)
                self.body = accelerate(self.body, progress, capture=capture)
            return partial(self.score, snapshot=self.snapshot)

    def share_network(self) -> None:
        """Others may change the network from now on, so no snapshot of it may outlast a job."""
        with _TURN:
            self.is_private, self.snapshot = False, None

    def forward(self, pictures: Tensor, snapshot: Body | None = None) -> Scores:
        views = self.views.of(self.preprocessing.normalise(pictures))
        outputs = (snapshot or self._run)(torch.cat(views) if len(views) > 1 else views[0])
        logits, *vectors = (output.unflatten(0, (len(views), -1)) for output in outputs)
        features, embeddings, *stages = (vector[0] for vector in vectors)
        return Scores(logits.mean(0), logits[0], features, embeddings, describe(stages or [embeddings]))

    def score(self, pictures: np.ndarray, snapshot: Body | None = None) -> Scores:
        """`forward` in evaluation mode and float32, on the network's device, with results on the CPU."""
        device = torch.device("cpu") if snapshot else device_of(self.network)
        with (
            _TURN if snapshot else evaluating(self),
            torch.no_grad(),
            torch.autocast(device.type, enabled=False),
        ):
            return Scores(*(part.cpu() for part in self(torch.tensor(pictures, device=device), snapshot)))

    def _run(self, images: Tensor) -> tuple[Tensor, ...]:
        """The logits, the features and the embedding, with any further vectors that describe the pictures."""
        if self.ours:
            return self.body(images)
        # In someone else's module, the embedding is what its last linear layer took, or else the logits.
        taken: list[Tensor] = []
        heads = filter(None, [last_linear(self.network)])
        hooks = [head.register_forward_pre_hook(lambda _, inputs: taken.append(inputs[0])) for head in heads]
        try:
            logits = self.body(images.contiguous())  # `x.view(n, -1)` fails on channels-last
        finally:
            for hook in hooks:
                hook.remove()
        if not isinstance(logits, Tensor) or logits.ndim != 2:
            raise UserError("The model must return one tensor of logits, of shape (pictures, classes).")
        features = taken[-1] if taken and taken[-1].ndim == 2 else logits
        return logits, features, features
