"""Pictures for pages: activation maps drawn over photos, and pictures as data inside the HTML."""

import base64
import io

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

SMALLEST_OVERLAY = 128  # pixels on the long side; a smaller picture is enlarged so that its map is smooth
LOSSLESS_UP_TO = 64  # JPEG's blocks would show in so small a picture

Box = tuple[int, int, int, int]  # left, top, right, bottom


def colours(values: NDArray[np.floating], scale: str) -> NDArray[np.uint8]:
    """Values from 0 to 1 as RGB, in one of Matplotlib's colour scales."""
    from matplotlib import colormaps

    return colormaps[scale](values, bytes=True)[..., :3]


def overlay(picture: Image.Image, heat: ArrayLike, box: Box | None = None) -> Image.Image:
    """`picture` with the map `heat` (h, w) over it: bright where the map is high, dark where it is low.

    `box` is the part of the picture that the map covers, in its pixels; the default is all of it.
    """
    zoom = max(SMALLEST_OVERLAY / max(picture.size), 1)
    width, height = (round(side * zoom) for side in picture.size)
    left, top, right, bottom = (round(edge * zoom) for edge in box or (0, 0, *picture.size))
    heat = np.nan_to_num(np.asarray(heat, np.float32))
    heat = (heat - heat.min()) / (np.ptp(heat) or 1)

    whole = Image.new("F", (width, height))
    smooth = Image.fromarray(heat).resize((right - left or 1, bottom - top or 1), Image.Resampling.BICUBIC)
    whole.paste(smooth, (left, top))
    coloured = Image.fromarray(colours(np.asarray(whole).clip(0, 1), "inferno"))
    grey = picture.convert("L").convert("RGB").resize((width, height), Image.Resampling.BICUBIC)
    return Image.blend(grey, coloured, 0.55)


def shrunk(picture: Image.Image, side: int) -> Image.Image:
    """A copy that fits a square of `side` pixels."""
    scale = min(side / max(picture.size), 1)
    width, height = (max(round(length * scale), 1) for length in picture.size)  # `thumbnail` can give 0
    return picture.resize((width, height), reducing_gap=2)


def picture_uri(picture: Image.Image, side: int = 256, lossless: bool = False) -> str:
    """The `src` of an `<img>` that holds `picture` at up to `side` pixels, without its EXIF or comments."""
    picture, file = shrunk(picture, side).convert("RGB"), io.BytesIO()
    picture.info.clear()
    kind = "png" if lossless or max(picture.size) <= LOSSLESS_UP_TO else "jpeg"
    picture.save(file, kind, quality=85)
    return data_uri(file.getvalue(), f"image/{kind}")


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
