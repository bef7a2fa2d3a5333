"""What the frozen layers make of each picture: computed once, and kept on disk whatever their number."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import cached_property
from importlib.metadata import version

import numpy as np
import torch
import xxhash
from torch import Tensor, nn

from resnetkit.data import Preprocessing, Split, in_order
from resnetkit.data.cache import Cache, cut, file_size
from resnetkit.models import Network, ResNet
from resnetkit.support.errors import UserError
from resnetkit.support.progress import Advance
from resnetkit.training.devices import autocast
from resnetkit.training.job import Job

CHUNK = 128  # pictures, on average: the most that a killed run computes again is twice that
BATCH_PIXELS = 8 * 224 * 224


class Vectors:
    """Rows of float32 in a temporary file, which the system removes however the process ends.

    `widths` are those of a row's parts, each of which comes from one stage.
    """

    def __init__(self, widths: Sequence[int]) -> None:
        self.widths = widths
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `close`)
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def append(self, rows: np.ndarray) -> None:
        try:
            self._file.seek(0, 2)
            self._file.write(np.ascontiguousarray(rows, np.float32).data)
            self._file.flush()
        except OSError as error:
            raise UserError(f"Cannot write to {tempfile.gettempdir()}: {error.strerror}.") from error
        self._count += len(rows)

    def __getitem__(self, indices: np.ndarray) -> Tensor:
        rows = np.empty((len(indices), sum(self.widths)), np.float32)
        for row, index in zip(rows, indices.tolist(), strict=True):
            self._file.seek(index * row.nbytes)
            self._file.readinto(row.data)
        return torch.from_numpy(rows)

    def close(self) -> None:
        self._file.close()


class Pooled(nn.Module):
    """The pooled maps after each of the given numbers of stages, side by side."""

    def __init__(self, network: Network, stages: Sequence[int]) -> None:
        super().__init__()
        self.network = network
        self.stages = tuple(stages)

    def forward(self, images: Tensor) -> Tensor:
        if not isinstance(self.network, ResNet):
            return self.network.embed(images)
        x, vectors, layers = self.network.stem(images), [], self.network.layers()
        for count, layer in enumerate(layers[: max(self.stages)], start=1):
            x = layer(x)
            if count in self.stages:
                vectors.append((self.network.finish(x) if count == len(layers) else x).mean((2, 3)))
        return torch.cat(vectors, dim=1)


def weights_digest(network: nn.Module) -> str:
    digest = xxhash.xxh3_128()
    for tensor in network.state_dict().values():
        digest.update(tensor.cpu().contiguous().numpy().data)
    return digest.hexdigest()


def _arithmetic(job: Job) -> tuple[object, ...]:
    """What the last bits of a vector depend on. A run must not differ by what an earlier one left."""
    hardware = job.device.type, torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    path = job.settings.precision, job.on_kernels, job.captures()
    return *hardware, *path, torch.__version__, version("resnetkit")


class Extractor:
    """Runs pictures through frozen layers. Results go to the cache, so a resumed or repeated run has them."""

    def __init__(self, job: Job, module: Pooled, preprocessing: Preprocessing, identity: object) -> None:
        """`identity` stands for the weights."""
        self.job, self.module, self.preprocessing = job, module.eval(), preprocessing
        self.kind = ("features", identity, module.stages, asdict(preprocessing), _arithmetic(job))
        with torch.no_grad():
            side = min(64, *preprocessing.size)
            self.width = module(torch.zeros(1, 3, side, side, device=job.device)).shape[1]

    def chunks(self, split: Split, description: str, mirrored: bool = False) -> Iterator[np.ndarray]:
        """The vectors of `split` in order. Processes take turns at the chunks, and all get every one."""
        world, cache, chunks = self.job.world, Cache(), cut(split.fingerprints, CHUNK)
        paths = [cache.path(split.fingerprints[chunk], (self.kind, mirrored)) for chunk in chunks]
        sizes = (file_size(len(chunk), 4 * self.width) for chunk in chunks)
        cache.reserve(dict(zip(paths, sizes, strict=True)))
        with self.job.progress.task(description, len(split), "images") as advance:
            for first in range(0, len(chunks), world.size):
                mine = first + world.rank
                rows = np.empty((len(chunks[mine]) if mine < len(chunks) else 0, self.width), np.float32)
                if len(rows) and cache.read(paths[mine], rows):
                    advance(len(rows))
                elif len(rows):
                    rows = self._compute(split.subset(list(chunks[mine])), mirrored, advance)
                    cache.write(paths[mine], rows)
                parts = world.gather(rows)
                advance(sum(map(len, parts)) - len(rows))
                yield from parts

    def all(self, split: Split, description: str, mirrored: bool = False) -> Tensor:
        """For a split that is small enough for memory."""
        parts = self.chunks(split, description, mirrored) if len(split) else ()
        return torch.from_numpy(np.concatenate([np.empty((0, self.width), np.float32), *parts]))

    @cached_property
    def _fast(self) -> nn.Module:
        return self.job.fast(self.module)

    @torch.no_grad()
    def _compute(self, split: Split, mirrored: bool, advance: Advance) -> np.ndarray:
        device, (height, width) = self.job.device, self.preprocessing.size
        batch_size = max(1, BATCH_PIXELS // (height * width)) * (1 if device.type == "cpu" else 16)
        pictures, vectors = split.pictures(self.preprocessing, self.job.progress), []
        for images in in_order(pictures, self.preprocessing, batch_size, device):
            with autocast(device, self.job.settings.precision):
                vectors.append(self._fast(images.flip(3) if mirrored else images).float())
            advance(len(images))
        return torch.cat(vectors).cpu().numpy()
