"""Which examples make each batch: a pure function of seed, epoch and step, so resuming needs no state."""

import numpy as np

from resnetkit.data.sampling import strata_of
from resnetkit.support.errors import UserError


class Order:
    """Shuffled batches of `batch_size` over all processes, of which each takes a share of two or more.

    `balance` is 0 to see each example once an epoch, 1 to see each class equally often, or between them.
    `labels` are classes (N,), or rows (N, K) of numbers or of 0 and 1. Then the rarest 1 counts as the class.
    """

    def __init__(
        self,
        labels: np.ndarray,
        batch_size: int,
        seed: int = 0,
        *,
        drop_last: bool = True,
        balance: float = 0.0,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self.labels = np.asarray(labels, np.int64 if np.ndim(labels) == 1 else np.float32)
        self.count = len(labels)
        self.batch_size = min(batch_size, self.count)
        if world_size > 1 and self.batch_size < 2 * world_size:
            raise UserError(f"A batch of {self.batch_size} is too small for {world_size} processes.")
        self.seed = seed % 2**64
        self.share = slice(rank, None, world_size)
        self.drop_last = drop_last
        self.steps, rest = divmod(self.count, self.batch_size)
        self.steps += not drop_last and rest >= 2 * world_size
        are_flags = self.labels.ndim == 2 and np.isin(self.labels, (0, 1)).all()
        classes = self.labels if self.labels.ndim == 1 else strata_of(self.labels == 1) if are_flags else None
        self._classes = np.zeros(self.count, int) if classes is None else classes
        self._weights = np.bincount(self._classes)[self._classes] ** -float(balance)
        self._latest = (-1, np.empty(0, int))

    def indices(self, epoch: int, step: int) -> np.ndarray:
        """The whole batch; `[share]` of it is this process's. A rest that is too short joins the last one."""
        known, order = self._latest
        if known != epoch:
            order = self._shuffle(epoch)
            self._latest = epoch, order
        start = step * self.batch_size
        takes_rest = step == self.steps - 1 and not self.drop_last
        return order[start : None if takes_rest else start + self.batch_size]

    def random(self, *place: int) -> np.random.Generator:
        """Random numbers of their own for each `place`, such as an epoch and a step."""
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=place))

    def _shuffle(self, epoch: int) -> np.ndarray:
        random = self.random(epoch)
        order = random.permutation(self.count)
        if np.ptp(self._weights) == 0:
            return order
        # Evenly spaced draws give each class, and each example, its due to within one.
        order = order[np.argsort(self._classes[order], kind="stable")]
        edges = np.cumsum(self._weights[order])
        marks = (np.arange(self.count) + random.random()) * edges[-1] / self.count
        return random.permutation(order[np.searchsorted(edges[:-1], marks)])
