"""Pixel values of any depth or colour mode, as the 8-bit RGB that a viewer shows."""

import io
from contextlib import suppress

import numpy as np
from PIL import Image

from resnetkit.support.errors import UserError

SENSOR_BITS = (8, 10, 12, 14, 16)
DEEP_MODES = {"I;16", "I;16L", "I;16B", "I;16N", "I", "F"}


def to_bytes(values: np.ndarray) -> np.ndarray:
    """Scale to uint8: fractions from 1, counts from the smallest bit depth that holds them all."""
    if values.dtype == np.uint8:
        return values
    scaled = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    low, high = float(scaled.min(initial=0)), float(scaled.max(initial=0))
    if low < 0 or high >= 2 ** SENSOR_BITS[-1]:
        scaled -= low
        white = high - low
    elif values.dtype.kind in "fb" and high <= 1.001:
        white = 1.0
    else:
        white = next(2**bits for bits in SENSOR_BITS if high < 2**bits) - 1
    scaled *= 255 / white
    return scaled.round(out=scaled).clip(0, 255, out=scaled).astype(np.uint8)


def stacked_pixels(images: np.ndarray) -> np.ndarray:
    """A user's stack of pictures (NHW, NHWC or NCHW, of any number type) as uint8 NHWC."""
    if images.dtype.kind not in "uifb" or images.ndim not in (3, 4) or 0 in images.shape[1:]:
        raise UserError(f"Expected a picture's pixels, not {images.dtype} of shape {images.shape[1:]}.")
    if images.ndim == 3:
        images = images[..., None]
    elif images.shape[3] not in (1, 3, 4):
        if images.shape[1] not in (1, 3, 4):
            raise UserError(f"A picture has 1, 3 or 4 channels, but this one has shape {images.shape[1:]}.")
        images = images.transpose(0, 2, 3, 1)
    if images.dtype.kind != "f":
        return to_bytes(images)
    low, high = images.min(initial=0), images.max(initial=0)
    if not np.isfinite([low, high]).all():
        raise UserError("Some pixels are NaN or infinite. Give them a value, as numpy.nan_to_num does.")
    if low < -0.01:
        raise UserError("Pixels must lie in 0..1 or 0..255. These look normalised: leave that step out.")
    return to_bytes(images.clip(min=0))


def to_rgb(image: Image.Image) -> Image.Image:
    """`image` in RGB, with transparency over white."""
    if image.mode in DEEP_MODES:
        image = Image.fromarray(to_bytes(np.asarray(image)))
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        image = _from_inks(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def _from_inks(image: Image.Image) -> Image.Image:
    """Apply a print file's colour profile. A damaged profile leaves the picture as it is."""
    from PIL import ImageCms

    with suppress(ImageCms.PyCMSError, OSError):
        inks = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
        return (
            ImageCms.profileToProfile(image, inks, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
        )
    return image
