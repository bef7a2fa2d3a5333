"""ICC colour profiles: from a file's own colour space, such as Display P3 or a printer's, to sRGB."""

import io
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

PROFILE = "icc_profile"  # its key in a Pillow image's `info`
SAME_LEVELS = 2  # the many profiles of sRGB itself differ by up to this


def in_srgb(image: Image.Image) -> Image.Image:
    """`image` in the colours that a viewer shows. A profile that is damaged or does not fit is ignored."""
    profile = image.info.get(PROFILE)
    transform = profile and isinstance(profile, bytes) and _transform(profile, image.mode)
    if not transform:
        return image
    converted = transform.apply(image)
    converted.info.pop(PROFILE, None)
    return converted


def changes_colours(profile: bytes | None) -> bool:
    """Whether it is the profile of an RGB space other than sRGB."""
    return bool(profile and _transform(profile, "RGB"))


@lru_cache(maxsize=32)  # a set comes from a few cameras
def _transform(profile: bytes, mode: str) -> ImageCmsTransform | None:
    """None also where it would change nothing, so that sRGB photos cost no time."""
    from PIL import ImageCms

    try:
        own, srgb = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
        # Without its cache of the last pixel, threads can share a transform.
        transform = ImageCms.buildTransform(own, srgb, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except ImageCms.PyCMSError, OSError:
        return None
    if mode != "RGB":
        return transform
    colours = (np.indices((6, 6, 6)).reshape(3, 1, -1).T * 51).astype(np.uint8)
    change = np.asarray(transform.apply(Image.fromarray(colours)), int) - colours
    return transform if np.abs(change).max() > SAME_LEVELS else None
