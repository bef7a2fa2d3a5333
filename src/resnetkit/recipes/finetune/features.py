"""What a network's layers make of each picture: computed once, and kept on disk whatever their number."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict
from importlib.metadata import version

import numpy as np
import torch
import xxhash
from torch import Tensor, nn

from resnetkit.data import Split
from resnetkit.data.loading.cache import Cache, cut, file_size
from resnetkit.inference import Classifier
from resnetkit.inference.prediction.scoring import Scorer, Scores
from resnetkit.support.errors import UserError
from resnetkit.support.progress import Advance, Progress
from resnetkit.training.loop import Trainer

CHUNK = 128  # pictures, on average: the most that a killed run computes again is twice that


class Vectors:
    """Rows of float32 in a temporary file, which the system removes however the process ends."""

    def __init__(self, width: int) -> None:
        self.width = width
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `close`)

    def append(self, rows: np.ndarray) -> None:
        try:
            self._file.seek(0, 2)
            self._file.write(np.ascontiguousarray(rows, np.float32).data)
            self._file.flush()
        except OSError as error:
            raise UserError(f"Cannot write to {tempfile.gettempdir()}: {error.strerror}.") from error

    def __getitem__(self, indices: np.ndarray) -> Tensor:
        rows = np.empty((len(indices), self.width), np.float32)
        for row, index in zip(rows, indices.tolist(), strict=True):
            self._file.seek(index * row.nbytes)
            self._file.readinto(row.data)
        return torch.from_numpy(rows)

    def close(self) -> None:
        self._file.close()


def weights_digest(network: nn.Module, without: nn.Module | None = None) -> str:
    left_out = {tensor.data_ptr() for tensor in without.parameters()} if without else ()
    digest = xxhash.xxh3_128()
    for tensor in network.state_dict().values():
        if isinstance(tensor, Tensor) and tensor.data_ptr() not in left_out:
            digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def features(classifier: Classifier, head: nn.Linear, train: Split, trainer: Trainer) -> Iterator[np.ndarray]:
    """What `head` takes for each training picture, in order and in chunks.

    They go to the cache, so a resumed or repeated run has them. Processes take turns, and all get every one.
    """
    scorer, processes, width = classifier.scorer, trainer.processes, head.in_features
    score = scorer.expect(len(train), trainer.progress, int16=trainer.runtime.precision == "int16")
    # The last bits depend on all of these, and a run must not differ by what an earlier one left.
    hardware = trainer.runtime.device.type, torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    path = trainer.runtime.accelerate, trainer.runtime.precision, scorer.pixels_so_far
    software = torch.__version__, version("resnetkit")
    kind = (
        "features",
        weights_digest(scorer.network, head),
        asdict(scorer.preprocessing),
        hardware,
        path,
        software,
    )
    chunks, cache = cut(train.fingerprints, CHUNK), Cache()
    paths = [cache.path(train.fingerprints[chunk], kind) for chunk in chunks]
    cache.reserve({path: file_size(len(chunk), 4 * width) for path, chunk in zip(paths, chunks, strict=True)})
    with trainer.progress.task("Computing features", len(train), "images") as advance:
        for first in range(0, len(chunks), processes.size):
            mine = first + processes.rank
            rows = np.empty((len(chunks[mine]) if mine < len(chunks) else 0, width), np.float32)
            # Weights do not say what the code of the user's own module does with them.
            if len(rows) and classifier.architecture and cache.read(paths[mine], rows):
                advance(len(rows))
            elif len(rows):
                rows = _compute(trainer.progress, scorer, score, train.subset(list(chunks[mine])), advance)
                if classifier.architecture:
                    cache.write(paths[mine], rows)
            parts = processes.gather(rows)
            advance(sum(map(len, parts)) - len(rows))
            yield from parts


def _compute(
    progress: Progress, scorer: Scorer, score: Callable[[np.ndarray], Scores], split: Split, advance: Advance
) -> np.ndarray:
    pictures, rows = split.pictures(scorer.preprocessing, progress), []
    size = scorer.lean_batch_size
    for start in range(0, len(split), size):
        rows.append(score(pictures[start : start + size]).features)
        advance(len(rows[-1]))
    return torch.cat(rows).numpy()
