"""What is kept of every picture: its fingerprint, its size, and a sketch by which copies are found."""

from functools import lru_cache

import numpy as np

from resnetkit.data.images.bands import LUMA
from resnetkit.data.images.collections import fingerprint

COLOUR_SIDE = 4
BLOCK_VALUES = 50_000  # a block of pictures in float32 stays in the processor's cache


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
    """The rows for pictures of one shape: contiguous NHWC."""
    count, height, width, channels = pixels.shape
    rows = np.empty(count, row_type)
    rows["fingerprint"], rows["size"] = fingerprints_of(pixels), (height, width)
    side = row_type["grey"].shape[0]
    down, coarse = area_weights(height, side), area_weights(side, COLOUR_SIDE)
    across = _across(width, side, channels)
    block = max(1, BLOCK_VALUES // (height * width * channels))
    for start in range(0, count, block):
        part = (
            pixels[start : start + block].reshape(-1, height, width * channels).astype(np.float32, copy=False)
        )
        sketch = ((down @ part).reshape(-1, width * channels) @ across).reshape(len(part), side, -1) + 0.5
        rows["grey"][start : start + block] = sketch[..., :side]
        rows["colour"][start : start + block] = coarse @ sketch[..., side:]
    return rows


def fingerprints_of(pixels: np.ndarray) -> np.ndarray:
    """Grey bytes count as RGB, so that a picture is recognised however it is stored."""
    is_grey = pixels.shape[3] == 1 and pixels.dtype == np.uint8
    return np.fromiter((fingerprint(one.repeat(3, axis=2) if is_grey else one) for one in pixels), np.uint64)


def has_colour(signatures: np.ndarray) -> bool:
    colours = signatures["colour"].reshape(-1, 3)
    return bool((np.ptp(colours, axis=1) > 1).any())  # One level may come from rounding.


@lru_cache(maxsize=64)
def area_weights(length: int, cells: int) -> np.ndarray:
    """(cells, length): each pixel's share in each of `cells` equal parts, so that sizes compare exactly."""
    edges = np.linspace(0, length, cells + 1)[:, None]
    covered = np.clip(edges - np.arange(length), 0, 1)
    return (np.diff(covered, axis=0) * cells / length).astype(np.float32)


@lru_cache(maxsize=64)
def _across(width: int, side: int, channels: int) -> np.ndarray:
    """Takes a row of pixels to `side` grey values and `COLOUR_SIDE` colours, in one product.

    Each third of the channels stands for one colour.
    """
    to_rgb = area_weights(channels, 3)
    grey = np.kron(area_weights(width, side), LUMA @ to_rgb)
    colour = np.kron(area_weights(width, COLOUR_SIDE), to_rgb)
    return np.ascontiguousarray(np.vstack([grey, colour]).T)


def joined(*collections: np.ndarray) -> np.ndarray:
    """The signatures of several collections as one array, with the coarsest of their sketches."""
    row_type = min((rows.dtype for rows in collections), key=lambda row_type: row_type.itemsize)
    whole = np.empty(sum(map(len, collections)), row_type)
    for name in ("fingerprint", "size", "colour"):
        whole[name] = np.concatenate([rows[name] for rows in collections])
    weights = [area_weights(rows["grey"].shape[1], row_type["grey"].shape[0]) for rows in collections]
    sketches = zip(weights, (rows["grey"] for rows in collections), strict=True)
    whole["grey"] = np.concatenate(
        [grey if len(w) == len(w.T) else (w @ grey @ w.T + 0.5).astype(np.uint8) for w, grey in sketches]
    )
    return whole
