"""Strata for any kind of target, and the one way to take a sample that covers them."""

import numpy as np

MOST_BINS, BIN_PICTURES = 8, 20  # Each bin of numbers is large enough to spare pictures for validation.


def strata_of(labels: np.ndarray) -> np.ndarray:
    """An int64 for each picture: its class, its rarest label, or the quantile of its first number."""
    if labels.ndim == 1:
        return labels
    if labels.dtype == bool:
        rarest_first = np.argsort(labels.sum(axis=0), kind="stable")
        places = np.column_stack([labels[:, rarest_first], np.ones(len(labels), bool)]).argmax(axis=1)
        return np.append(rarest_first, len(rarest_first))[places]  # Pictures without a label come last.
    bins = min(MOST_BINS, len(labels) // BIN_PICTURES + 1)
    ranks = np.searchsorted(np.sort(labels[:, 0]), labels[:, 0])
    return ranks * bins // max(len(labels), 1)


def subsample(strata: np.ndarray, count: int, keys: np.ndarray | None = None) -> np.ndarray:
    """The sorted places of at most `count` items, as evenly from the strata as those allow.

    Within a stratum the lowest `keys` are taken. Without keys the choice is random, and always the same.
    """
    keys = np.random.default_rng(0).permutation(len(strata)) if keys is None else keys
    order = np.lexsort((keys, strata))
    rank = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
    return np.sort(order[np.argsort(rank, kind="stable")[:count]])
