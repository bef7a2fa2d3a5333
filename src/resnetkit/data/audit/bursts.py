"""Finds near-twins: pictures of one class whose edges lie alike, as in a burst of photos of one object."""

import numpy as np

from resnetkit.data.audit.duplicates import components

SIDE = 16
BLOCK = 2000  # pictures of a class that are compared with each other
LIKENESSES = (0.95, 0.9, 0.8, 0.7, 0.6, 0.5)  # correlations; unrelated photos seldom reach the last
LONGEST = 12  # A longer chain is what a fixed camera gives, so there only closer twins count.


def bursts(sketches: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each of these `rows` of the grey `sketches`, a number that it shares with its near-twins."""
    numbers = np.arange(len(rows))
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        for block in np.array_split(members, len(members) // BLOCK + 1):  # a burst's files are neighbours
            edges = _edges(sketches[rows[block]])
            likeness = edges @ edges.T
            for least in LIKENESSES:
                chains = components(len(block), np.argwhere(np.triu(likeness > least, 1)))
                short = np.bincount(chains)[chains] <= min(LONGEST, len(members) // 3)
                numbers[block[short]] = block[chains[short]]
    return numbers


def _edges(sketches: np.ndarray) -> np.ndarray:
    """Unit vectors of the differences between neighbouring cells."""
    count, step = len(sketches), sketches.shape[1] // SIDE
    cells = sketches.reshape(count, SIDE, step, SIDE, step).mean((2, 4), dtype=np.float32)
    edges = np.concatenate([np.diff(cells, axis=axis).reshape(count, -1) for axis in (1, 2)], axis=1)
    return edges / (np.linalg.norm(edges, axis=1, keepdims=True) + 1e-6)
