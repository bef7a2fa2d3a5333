"""Pictures at a network's size, by index."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Pictures:
    """`pictures[indices]` is levels in NHWC, whether they lie in memory, in the cache or in their files.

    `store` is an array of a whole collection, or a function that reads some of its rows.
    """

    store: np.ndarray | Callable[[np.ndarray], np.ndarray]
    rows: np.ndarray

    @classmethod
    def of(cls, pixels: np.ndarray) -> Pictures:
        return cls(pixels, np.arange(len(pixels)))

    @property
    def in_memory(self) -> bool:
        return isinstance(self.store, np.ndarray)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, indices: np.ndarray | slice | list[int]) -> np.ndarray:
        rows = self.rows[indices]
        return self.store[rows] if isinstance(self.store, np.ndarray) else self.store(rows)

    def subset(self, indices: np.ndarray) -> Pictures:
        return replace(self, rows=self.rows[indices])
