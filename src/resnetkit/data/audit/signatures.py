"""What is kept of every picture: its fingerprint, its size, and a sketch by which copies are found."""

from functools import lru_cache

import numpy as np

from resnetkit.data.images.collections import fingerprint

COLOUR_SIDE = 4
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
BLOCK_VALUES = 200_000  # a block of pictures in float32 stays in the processor's cache


def signature_type(small: bool) -> np.dtype:
    """One row for each picture. An unreadable picture's row is all zeros."""
    side = 16 if small else 32
    return np.dtype(
        [
            ("fingerprint", "<u8"),
            ("size", "<u4", (2,)),
            ("grey", "u1", (side, side)),
            ("colour", "u1", (COLOUR_SIDE, COLOUR_SIDE * 3)),
        ]
    )


def signatures_of(pixels: np.ndarray, row_type: np.dtype) -> np.ndarray:
    """The rows for pictures of one size: contiguous uint8 NHWC."""
    count, height, width, _ = pixels.shape
    rows = np.empty(count, row_type)
    rows["fingerprint"] = np.fromiter(map(fingerprint, pixels), np.uint64, count)
    rows["size"] = height, width
    side = row_type["grey"].shape[0]
    down, across, coarse = area_weights(height, side), _across(width, side), area_weights(side, COLOUR_SIDE)
    block = max(1, BLOCK_VALUES // (height * width * 3))
    for start in range(0, count, block):
        part = pixels[start : start + block].reshape(-1, height, width * 3).astype(np.float32)
        sketch = ((down @ part).reshape(-1, width * 3) @ across).reshape(len(part), side, -1) + 0.5
        rows["grey"][start : start + block] = sketch[..., :side]
        rows["colour"][start : start + block] = coarse @ sketch[..., side:]
    return rows


@lru_cache(maxsize=64)
def area_weights(length: int, cells: int) -> np.ndarray:
    """(cells, length): each pixel's share in each of `cells` equal parts, so that sizes compare exactly."""
    edges = np.linspace(0, length, cells + 1)[:, None]
    covered = np.clip(edges - np.arange(length), 0, 1)
    return (np.diff(covered, axis=0) * cells / length).astype(np.float32)


@lru_cache(maxsize=64)
def _across(width: int, side: int) -> np.ndarray:
    """Takes a row of RGB pixels to `side` grey values and `COLOUR_SIDE` colours, in one product."""
    grey = np.kron(area_weights(width, side), LUMA)
    colour = np.kron(area_weights(width, COLOUR_SIDE), np.eye(3, dtype=np.float32))
    return np.ascontiguousarray(np.vstack([grey, colour]).T)


def joined(*surveys: np.ndarray) -> np.ndarray:
    """The surveys as one, with the coarsest of their sketches."""
    row_type = min((signatures.dtype for signatures in surveys), key=lambda row_type: row_type.itemsize)
    parts = []
    for signatures in surveys:
        if signatures.dtype != row_type:
            fine, signatures = signatures, np.empty(len(signatures), row_type)
            for name in ("fingerprint", "size", "colour"):
                signatures[name] = fine[name]
            weights = area_weights(fine["grey"].shape[1], row_type["grey"].shape[0])
            signatures["grey"] = weights @ fine["grey"] @ weights.T + 0.5
        parts.append(signatures)
    return np.concatenate(parts)
