"""Whether two pictures that look alike are one picture, judged on their pixels.

Compression and resizing disturb single pixels, most of all at edges, but keep the mean of every small patch.
Two photos of like things differ in a mark that only one has, or in their grain.
"""

import math

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

MOST_PIXELS = 400 * 400  # three times what a network sees of a photo
PATCH = 2  # pixels: the deviation of the blur that takes a patch's mean
# Of 255 levels, in brightness and the two colour channels, which JPEG keeps far less well. At quality 30 it
# moves a patch's brightness by up to 4.
PATCH_LIMITS = np.array([5, 16, 16])[:, None, None]
EXPOSURE_LIMIT = 2  # for the whole picture's mean: half of that quality's step
# The energy of the difference in grain, over that of the stronger grain, is 0 if the grain is kept, 1 if one
# picture has lost it, and 2 if each has its own. Grain below the floor may come from rounding.
GRAIN_LIMIT, GRAIN_FLOOR = 1.25, 0.05


def are_copies(one: Image.Image, other: Image.Image) -> bool:
    pair = _at_one_size(one, other)
    patches = _blurred(pair, PATCH)
    difference = patches[0] - patches[1]
    # The lesser of the two, or a mark would excuse itself.
    edges = np.sqrt(_blurred((pair - patches) ** 2, PATCH).min(axis=0))
    allowed = PATCH_LIMITS + edges * (0.5 if one.size == other.size else 1)  # resizing may shift an edge
    if abs(difference[0].mean()) > EXPOSURE_LIMIT or (np.abs(difference) > allowed).any():
        return False
    grain = _blurred(pair[:, 0], PATCH / 2) - patches[:, 0]
    energy = _blurred(np.stack([*grain, grain[0] - grain[1]]) ** 2, 3 * PATCH)
    return bool(np.median(energy[2] / (energy[:2].max(axis=0) + GRAIN_FLOOR)) <= GRAIN_LIMIT)


def _at_one_size(one: Image.Image, other: Image.Image) -> np.ndarray:
    """(2, 3, height, width) in YCbCr, with no detail that only one of them has room for."""
    width, height = min(one.width, other.width), min(one.height, other.height)
    scale = min(1, math.sqrt(MOST_PIXELS / (width * height)))
    size = math.ceil(width * scale), math.ceil(height * scale)
    resized = [image.resize(size, Image.Resampling.LANCZOS).convert("YCbCr") for image in (one, other)]
    return np.ascontiguousarray(np.array(resized).transpose(0, 3, 1, 2), np.float32)


def _blurred(planes: np.ndarray, deviation: float) -> np.ndarray:
    return gaussian_filter(planes, deviation, truncate=3, axes=(-2, -1))
