"""Pixel values of any depth or colour mode, as 8-bit RGB."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from PIL import Image

from resnetkit.data.images.ranges import OVERSHOOT, STEPS, Range, fixed_range, range_for
from resnetkit.support.errors import UserError

DEEP_MODES = {"I;16", "I;16L", "I;16B", "I;16N", "I", "F"}
STRIP_PIXELS = 2**20  # that are converted at once, so that a large picture is never copied whole
NO_DATA = (-9999, -32768)  # how maps mark a gap, besides NaN and the largest floats
LARGEST = 1e30


@dataclass(frozen=True, eq=False)
class Bands:
    """A picture as plain numbers of any type."""

    values: np.ndarray  # HWC. One band is grey, and of more the first three are red, green and blue
    alpha: np.ndarray | None = None
    premultiplied: bool = False
    inverted: bool = False  # the lowest value is white
    bits: int | None = None  # if the file states fewer than its type of number has
    no_data: float | None = None

    @classmethod
    def of(cls, pixels: np.ndarray) -> Bands:
        """From grey or RGB, with or without alpha after it."""
        pixels = np.atleast_3d(pixels)
        return cls(pixels[..., :-1], pixels[..., -1]) if pixels.shape[2] in (2, 4) else cls(pixels)

    @cached_property
    def sample(self) -> np.ndarray:
        """Enough of the values to judge their range by: float32, and NaN where there is no data."""
        step = math.ceil(math.sqrt(math.prod(self.values.shape[:2]) / STRIP_PIXELS))
        return self._numbers(self.values[::step, ::step, :3])

    def eight_bits(self, stored: Range | None) -> np.ndarray:
        """HW for grey or HWC for RGB, with transparency over white. `stored` is the range of a model."""
        black, white = self._range(stored)
        height, width, count = self.values.shape
        pixels = np.zeros((height, width, 1 if count == 1 else 3), np.uint8)
        most = 0 if self.alpha is None else float(np.nanmax(self.alpha))
        steps = STEPS[1:] if self.values.dtype == np.uint8 else STEPS
        opaque = next((step for step in steps if most <= step), most)
        for rows in strips(height, width):
            levels = _levels(self._numbers(self.values[rows, :, :3]), (black, white))
            levels = 255 - levels if self.inverted else levels
            if self.alpha is not None:
                cover = np.nan_to_num(self.alpha[rows, :, None] / np.float32(opaque))
                levels = (levels if self.premultiplied else levels * cover) + 255 * (1 - cover)
            pixels[rows, :, :count] = levels.round().clip(0, 255)
        return pixels[..., 0] if count == 1 else pixels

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
    if images.shape[3] in (1, 3, 4):
        return images
    if images.shape[1] not in (1, 3, 4):
        raise UserError(f"A picture has 1, 3 or 4 channels, but this one has shape {images.shape[1:]}.")
    return images.transpose(0, 2, 3, 1)


def require_pixels(values: np.ndarray, stored: Range | None = None) -> None:
    """Refuse arrays that a program has spoiled. Measurements below zero, such as Hounsfield's, pass."""
    if values.dtype.kind != "f":
        return
    low, high = values.min(initial=0), values.max(initial=0)
    if not np.isfinite([low, high]).all():
        raise UserError("Some pixels are NaN or infinite. Give them a value, as numpy.nan_to_num does.")
    is_signed = stored is not None and stored[0] < 0
    if not is_signed and -255 <= low < -OVERSHOOT * max(high, 1) and high <= 255:
        raise UserError("Pixels must lie in 0..1 or 0..255. These look normalised: leave that step out.")


def to_rgb(image: Image.Image) -> Image.Image:
    """An 8-bit `image` in RGB, with transparency over white."""
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")
