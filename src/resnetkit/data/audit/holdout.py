"""Chooses validation pictures by their content, so that the choice outlasts new photos and new names."""

from collections.abc import Sequence

import numpy as np

from resnetkit.data.audit.duplicates import components
from resnetkit.data.images.collections import hashed


def group_keys(
    fingerprints: np.ndarray, seniority: np.ndarray, alike: Sequence[np.ndarray], groups: Sequence[str]
) -> np.ndarray:
    """A uint64 for each picture, shared by those that must stay together: look-alikes, and a group.

    Each of `alike` has a number for each picture, which it shares with those that are like it.
    `seniority` lists the pictures so that an original comes before its copies, and passes its key on to
    them. A named group's key comes from its name.
    """
    own = fingerprints.copy()
    named = np.flatnonzero([bool(group) for group in groups])
    own[named] = np.fromiter((hashed(groups[index]) for index in named.tolist()), np.uint64, len(named))
    order = seniority[np.argsort(~np.isin(seniority, named), kind="stable")]
    links = np.concatenate([_links(keys[order]) for keys in (*alike, own)])
    result = np.empty_like(own)
    result[order] = own[order][components(len(order), links)]
    return result


def hold_out(
    keys: np.ndarray, labels: np.ndarray, fraction: float, at_most: int | None = None, assured: int = 1
) -> np.ndarray:
    """A mask of the pictures whose key is among the lowest `fraction` of all possible keys.

    Two rules correct chance: each class keeps for training at least half of its keys, and any key that holds
    most of its pictures; and one that has two or more keys gives at least one, or as many as bring it to
    its share, up to `assured` pictures.
    """
    values, unit, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    pairs, shares = np.unique(labels * len(values) + unit, return_counts=True)
    starts = np.flatnonzero(np.diff(pairs // len(values))) + 1
    members = np.split(pairs % len(values), starts)
    chosen = values < fraction * 2.0**64
    kept = np.zeros(len(values), bool)  # for training, whatever another class needs
    for units in members:
        kept[units[len(units) // 2 :]] = True
    kept[pairs[2 * shares > np.bincount(labels)[pairs // len(values)]] % len(values)] = True
    chosen = _within(chosen & ~kept, sizes, at_most)
    needed = np.zeros(len(values), bool)
    for units, counts in zip(members, np.split(shares, starts), strict=True):
        needed[_cover(units, chosen | needed, kept, sizes, members)] = True
        due = min(assured, int(fraction * counts.sum()))
        for free in units[~kept[units]] if due > 1 else ():
            if counts[(chosen | needed)[units]].sum() >= due:
                break
            needed[free] = True
    if at_most is not None:
        chosen = _within(chosen & ~needed, sizes, at_most - int(sizes[needed].sum()))
    return (chosen | _within(needed, sizes, at_most))[unit]


def _cover(
    units: np.ndarray, chosen: np.ndarray, kept: np.ndarray, sizes: np.ndarray, members: list[np.ndarray]
) -> np.ndarray:
    """One of a class's `units` for validation: one that is there already, or else the lowest that is free."""
    for free in (chosen[units], ~kept[units]):
        if free.any():
            return units[free][:1]
    smallest_first = units[np.argsort(sizes[units], kind="stable")]
    for unit in smallest_first:  # It must leave every class another.
        if all(unit not in other or np.count_nonzero(~chosen[other]) > 1 for other in [units, *members]):
            return np.array([unit])
    return units[:0]


def _within(chosen: np.ndarray, sizes: np.ndarray, at_most: int | None) -> np.ndarray:
    return chosen if at_most is None else chosen & (np.cumsum(sizes * chosen) <= at_most)


def _links(keys: np.ndarray) -> np.ndarray:
    """Pairs that join each item to the first with the same key."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.stack([first[inverse], np.arange(len(keys))], axis=1)
