"""Finds the same picture twice, also resized or saved again, in time near linear in their number.

Random projections give each sketch a code in which copies differ by few bits. Sorting by several parts
of the code brings copies next to each other, and only such neighbours' sketches are compared. That gives
look-alikes, and their pixels say which of them are copies.
"""

from collections.abc import Callable
from contextlib import closing

import numpy as np
from PIL.Image import Image

from resnetkit.data.audit.signatures import area_weights
from resnetkit.support.prefetch import prefetch
from resnetkit.support.progress import Progress
from resnetkit.support.threads import thread_quota

CODE_WORDS = 8  # of 32 bits; each leads one sorting
NEIGHBOURS = 6
MAX_CODE_DISTANCE = 32
SCENE_PICTURES, SCENE_SHARE = 32, 0.9  # of a class
BLOCK = 2048
TRIES = 3  # a picture that differs from this many of its nearest look-alikes is compared with no more


class LookAlikes:
    """`groups` has a number for each signature, which it shares with the pictures that look the same.

    `image_of` gives a row's picture in RGB. Where that would hide some bands it is None, and only pictures
    with the very same values are copies.
    """

    def __init__(
        self, signatures: np.ndarray, labels: np.ndarray, image_of: Callable[[int], Image] | None
    ) -> None:
        _, first, exact = np.unique(signatures["fingerprint"], return_index=True, return_inverse=True)
        distinct = first[signatures["size"][first, 0] > 0]
        pairs = distinct[_candidates(_codes(signatures["grey"], distinct))]
        blocks = np.array_split(pairs, len(pairs) // BLOCK + 1)
        pairs = pairs[np.concatenate([_look_the_same(signatures, *block.T) for block in blocks])]
        chains = components(len(signatures), pairs)
        pairs = pairs[~np.isin(chains[pairs[:, 0]], _fixed_scenes(chains[distinct], labels[distinct]))]
        self._exact, self._image_of = first[exact], image_of
        self.groups = components(len(first), exact[pairs])[exact]
        self._pairs = _nearest_first(signatures["grey"], pairs if image_of else pairs[:0])
        self._verdicts: dict[tuple[int, int], bool] = {}

    def copies(self, rows: np.ndarray, kinds: np.ndarray, progress: Progress) -> np.ndarray:
        """For each of `rows`, a number that it shares with its copies and with nothing else.

        To save decoding, a group whose `rows` are all of one kind is searched for exact copies only.
        """
        groups = self.groups[rows]
        _, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
        mixed = groups[kinds != kinds[first][inverse]]
        pairs = self._pairs[np.isin(self.groups[self._pairs[:, 0]], mixed)]
        roots, failures = np.arange(len(self.groups)), np.zeros(len(self.groups), int)
        while len(pairs):  # in each round, every set of copies tries its nearest look-alike
            tried = np.unique(np.unique(roots[pairs], return_index=True)[1] // 2)
            with progress.task("Comparing look-alikes", len(tried), "pairs") as advance:
                same = self._compare(pairs[tried], advance)
            roots = components(len(roots), roots[pairs[tried[same]]])[roots]
            np.add.at(failures, pairs[tried[~same]], 1)
            pairs = np.delete(pairs, tried, axis=0)
            pairs = pairs[(roots[pairs[:, 0]] != roots[pairs[:, 1]]) & (failures[pairs] < TRIES).all(axis=1)]
        return roots[self._exact[rows]]

    def _compare(self, pairs: np.ndarray, advance: Callable[[int], None]) -> np.ndarray:
        from resnetkit.data.audit.comparing import are_copies  # SciPy takes a while to load

        def verdict(pair: tuple[int, int]) -> bool:
            if self._image_of and pair not in self._verdicts:
                self._verdicts[pair] = are_copies(*map(self._image_of, pair))
            return self._verdicts[pair]

        same = np.zeros(len(pairs), bool)
        with closing(prefetch(verdict, map(tuple, pairs.tolist()), thread_quota())) as verdicts:
            for place, found in enumerate(verdicts):
                same[place] = found
                advance(1)
        return same


def _nearest_first(sketches: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    distances = [
        np.abs(sketches[block[:, 0]].astype(np.int16) - sketches[block[:, 1]]).sum(axis=(1, 2))
        for block in np.array_split(pairs, len(pairs) // BLOCK + 1)
    ]
    return pairs[np.argsort(np.concatenate(distances), kind="stable")]


def _fixed_scenes(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The long chains that hold nearly all of a class.

    That is what a fixed camera gives. There the small differences are the subject, so these are no copies.
    """
    long = np.bincount(groups)[groups] > SCENE_PICTURES
    (chains, classes), counts = np.unique([groups[long], labels[long]], axis=1, return_counts=True)
    return chains[(counts > 1) & (counts >= SCENE_SHARE * np.bincount(labels)[classes])]


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each of `count` items, the lowest item that `pairs` (M, 2) connect it with."""
    roots = np.arange(count)
    while True:
        ends = roots[pairs]
        if (ends[:, 0] == ends[:, 1]).all():
            return roots
        np.minimum.at(roots, ends.max(axis=1), ends.min(axis=1))
        while (roots != roots[roots]).any():
            roots = roots[roots]


def _codes(sketches: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(N, CODE_WORDS) uint32: on which side of random planes each sketch lies, seen at 8 x 8."""
    side = sketches.shape[1]
    planes = np.random.default_rng(0).standard_normal((8, 8, 32 * CODE_WORDS), np.float32)
    planes -= planes.mean(axis=(0, 1))
    planes = planes.repeat(side // 8, 0).repeat(side // 8, 1).reshape(side * side, -1)
    sample = sketches[rows[:BLOCK]].reshape(-1, side * side)
    # Without the background that all share, codes differ more. A few pictures say little about it.
    background = (sample.sum(axis=0) / (len(sample) + 50)).astype(np.float32)
    codes = np.empty((len(rows), 4 * CODE_WORDS), np.uint8)
    for start in range(0, len(rows), BLOCK):
        block = sketches[rows[start : start + BLOCK]].reshape(-1, side * side) - background
        codes[start : start + BLOCK] = np.packbits(block @ planes > 0, axis=1)
    return codes.view("<u4")


def _candidates(codes: np.ndarray) -> np.ndarray:
    """(M, 2): the pairs that are near in some sorting and have similar codes."""
    found = []
    for word in range(CODE_WORDS):
        order = np.argsort(codes[:, word].astype(np.uint64) << 32 | codes[:, word - 1], kind="stable")
        words = np.ascontiguousarray(codes[order].view(np.uint64).T)
        for gap in range(1, NEIGHBOURS + 1):
            distance = np.bitwise_count(words[:, gap:] ^ words[:, :-gap]).sum(axis=0, dtype=np.uint16)
            near = np.flatnonzero(distance <= MAX_CODE_DISTANCE)
            one, other = order[near], order[near + gap]
            found.append(np.minimum(one, other) * len(codes) + np.maximum(one, other))
    return np.stack(np.divmod(np.unique(np.concatenate(found)), max(1, len(codes))), axis=1)


def _look_the_same(signatures: np.ndarray, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Whether pairs of pictures differ by no more than compression and resizing explain."""
    colour = np.abs(signatures["colour"][one].astype(np.int16) - signatures["colour"][other])
    same = (colour.max(axis=(1, 2)) <= 12) & (colour.mean(axis=(1, 2)) <= 4)
    one, other = one[same], other[same]
    sketches = signatures["grey"][np.stack([one, other])].astype(np.float32)
    resized = (signatures["size"][one] != signatures["size"][other]).any(axis=1)
    close = _are_close(sketches, 18)
    halved = area_weights(sketches.shape[2], sketches.shape[2] // 2)  # resizing blurs or shifts fine detail
    close[resized] |= _are_close(halved @ sketches[:, resized] @ halved.T, 24)
    same[same] = close
    return same


def _are_close(sketches: np.ndarray, limit: int) -> np.ndarray:
    """For (2, M, side, side). Errors are spread out and grow with contrast; a look-alike's are local."""
    contrast = sketches.std(axis=(2, 3)).min(axis=0)
    difference = np.abs(sketches[0] - sketches[1])
    spread, worst = np.sqrt((difference**2).mean(axis=(1, 2))), difference.max(axis=(1, 2))
    return (spread <= np.minimum(0.5 + contrast / 10, limit / 4)) & (
        worst <= np.minimum(3 + contrast / 2, limit)
    )
