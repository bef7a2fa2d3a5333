"""Pixel values of any depth and number of bands, as levels from 0 for black to 255 for white."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from resnetkit.data.images.ranges import OVERSHOOT, STEPS, Range, extent, fixed_range, range_for
from resnetkit.support.errors import UserError

DEEP_MODES = {"I;16", "I;16L", "I;16B", "I;16N", "I", "F"}
STRIP_PIXELS = 2**20  # that are converted at once, so that a large picture is never copied whole
NO_DATA = (-9999, -32768)  # how maps mark a gap, besides NaN and the largest floats
LARGEST = 1e30
MAX_BANDS = 16
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class PixelFormat(NamedTuple):
    """What is kept of a picture's values. `deep` levels are float32 and unrounded, and others are bytes."""

    channels: int = 3
    deep: bool = False
    value_range: Range | None = None

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32 if self.deep else np.uint8)

    @property
    def is_plain(self) -> bool:
        """Whether an 8-bit RGB image holds all of it."""
        return not self.deep and self.channels in (1, 3)


@dataclass(frozen=True, eq=False)
class Bands:
    """A picture as plain numbers of any type."""

    values: np.ndarray  # HWC
    alpha: np.ndarray | None = None
    premultiplied: bool = False
    inverted: bool = False  # the lowest value is white
    bits: int | None = None  # if the file states fewer than its type of number has
    no_data: float | None = None
    # A PNG's alpha is alpha. Programs label any fourth band of a TIFF so, and an array has no label for it.
    alpha_is: Literal["sure", "labelled", "a guess"] = "sure"

    @classmethod
    def of(cls, pixels: np.ndarray) -> Bands:
        """From grey or RGB, with or without alpha after it."""
        pixels = np.atleast_3d(pixels)
        return cls(pixels[..., :-1], pixels[..., -1]) if pixels.shape[2] in (2, 4) else cls(pixels)

    @property
    def alpha_is_a_band(self) -> bool:
        """Whether what passes for alpha is a measurement. Alpha is opaque or clear in nearly all pixels."""
        if self.alpha is None or self.alpha_is == "sure":
            return False
        is_opaque = self.alpha == self._opaque
        if self.alpha_is == "labelled" and is_opaque.any():
            return bool((is_opaque | (self.alpha == 0)).mean() < 0.9)
        return not is_opaque.all()

    def with_count(self, count: int) -> Bands:
        """With alpha as the last band, if that makes `count` of them."""
        if self.alpha is None or self.values.shape[2] + 1 != count:
            return self
        return replace(self, values=np.dstack([self.values, self.alpha]), alpha=None)

    @cached_property
    def _opaque(self) -> float:
        most = 0 if self.alpha is None else float(np.nanmax(self.alpha))
        return next((step for step in STEPS[int(self.values.dtype == np.uint8) :] if most <= step), most)

    @cached_property
    def sample(self) -> np.ndarray:
        """Enough of the values to judge their range by: float32, and NaN where there is no data."""
        step = math.ceil(math.sqrt(math.prod(self.values.shape[:2]) / STRIP_PIXELS))
        return self._numbers(self.values[::step, ::step])

    def levels(self, stored: Range | None, deep: bool = False) -> np.ndarray:
        """HWC, with transparency over white: bytes, or float32 if `deep`. `stored` is a model's range."""
        ends, pixels = self._range(stored), np.empty(self.values.shape, np.float32 if deep else np.uint8)
        for rows in strips(*self.values.shape[:2]):
            levels = _levels(self._numbers(self.values[rows]), ends)
            levels = 255 - levels if self.inverted else levels
            if self.alpha is not None:
                cover = np.nan_to_num(self.alpha[rows, :, None] / np.float32(self._opaque))
                levels = ((levels if self.premultiplied else levels * cover) + 255 * (1 - cover)).clip(0, 255)
            pixels[rows] = levels if deep else levels.round()
        return pixels

    def shown(self, stored: Range | None, stretch: bool = False) -> Image.Image:
        """To look at: one band is grey, and of more the first three are red, green and blue.

        A `stored` range that other bands have widened leaves those pale, so `stretch` gives them their own.
        """
        first = replace(self, values=self.values[..., :3])
        if stretch and stored and self.values.shape[2] > 3 and not np.isnan(first.sample).all():
            low, high = extent(first.sample)
            stored = (low, high) if low < high else stored
        pixels = first.levels(stored)
        if pixels.shape[2] == 2:
            pixels = np.dstack([pixels, np.zeros_like(pixels[..., 0])])
        return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)

    def _range(self, stored: Range | None) -> Range:
        if self.values.dtype == np.uint8:
            return 0, 2 ** (self.bits or 8) - 1
        if stored:
            return range_for(self.sample, self.values.dtype, stored)
        return (0, 2**self.bits - 1) if self.bits else fixed_range(self.sample, self.values.dtype)

    def _numbers(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            numbers = values.astype(np.float32)
        if values.dtype.kind in "if":
            numbers[np.isin(numbers, NO_DATA) | (np.abs(numbers) > LARGEST)] = np.nan
        if self.no_data is not None:
            numbers[values == self.no_data] = np.nan
        return numbers

    def with_bits(self, bits: int) -> Bands:
        is_short = self.values.dtype.kind == "u" and bits < 8 * self.values.itemsize
        return replace(self, bits=bits if is_short else None)


def strips(height: int, width: int, multiple: int = 1) -> list[slice]:
    """The rows of a picture in parts of a `multiple` of rows each."""
    rows = max(STRIP_PIXELS // (width * multiple), 1) * multiple
    return [slice(top, min(top + rows, height)) for top in range(0, height, rows)]


def _levels(values: np.ndarray, value_range: Range) -> np.ndarray:
    """As float32 from 0 to 255, not yet rounded. NaN is black."""
    black, white = value_range
    levels = np.subtract(values, np.float32(black), dtype=np.float32)
    levels *= np.float32(255 / (white - black))
    return np.fmin(np.fmax(levels, 0, out=levels), 255, out=levels)


def as_stack(images: np.ndarray) -> np.ndarray:
    """A user's stack of pictures (NHW, NHWC or NCHW, of any number type) as NHWC."""
    if images.dtype.kind not in "uifb" or images.ndim not in (3, 4) or 0 in images.shape[1:]:
        raise UserError(f"Expected a picture's pixels, not {images.dtype} of shape {images.shape[1:]}.")
    if images.ndim == 3:
        return images[..., None]

    def doubt(axis: int) -> tuple[bool, ...]:
        count, (height, width) = images.shape[axis], np.delete(images.shape, [0, axis])
        return count > MAX_BANDS, count not in (1, 3, 4), height != width, count > min(height, width)

    axis = min((3, 1), key=doubt)
    if images.shape[axis] > MAX_BANDS:
        raise UserError(
            f"A picture has 1 to {MAX_BANDS} channels, but this one has shape {images.shape[1:]}."
        )
    return np.moveaxis(images, axis, 3)


def require_pixels(values: np.ndarray, stored: Range | None = None) -> None:
    """Refuse arrays that a program has spoiled. Measurements below zero, such as Hounsfield's, pass."""
    if values.dtype.kind != "f":
        return
    low, high = values.min(initial=0), values.max(initial=0)
    if not np.isfinite([low, high]).all():
        raise UserError("Some pixels are NaN or infinite. Give them a value, as numpy.nan_to_num does.")
    is_signed = values.shape[-1] not in (1, 3) or (stored is not None and stored[0] < 0)
    if not is_signed and -255 <= low < -OVERSHOOT * max(high, 1) and high <= 255:
        raise UserError("Pixels must lie in 0..1 or 0..255. These look normalised: leave that step out.")


def to_rgb(image: Image.Image) -> Image.Image:
    """An 8-bit `image` in RGB, with transparency over white."""
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")
