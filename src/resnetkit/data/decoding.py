"""The one image decoder: a file, bytes, a Pillow image or an array becomes an upright RGB picture."""

import io
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from resnetkit.data.tones import stacked_pixels, to_bytes, to_rgb
from resnetkit.support.errors import UserError, import_extra

MAX_PIXELS = 250_000_000
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000")
HEIF_SIGNATURE = re.compile(rb"....ftyp(hei[cxms]|hev[cxms]|mif1|msf1)", re.DOTALL)
SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|BM....\0\0\0\0|II\*\0|MM\0\*|RIFF....WEBP|....ftypavi[fs]|"
    + HEIF_SIGNATURE.pattern,
    re.DOTALL,
)
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow's own limit would refuse a 200-megapixel phone photo, and it has no setting for a single call.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")  # damaged tags


class Unreadable(UserError):
    """One picture cannot be read. `cause` says why, without naming it."""

    def __init__(self, cause: str, source: object = None) -> None:
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the picture"
        super().__init__(f"Cannot read {name}: {cause}.")
        self.cause = cause


def decode(source: Any, at_least: int | None = None) -> Image.Image:
    """The picture that a viewer shows; of several frames, the first.

    With `at_least`, a large picture is reduced by a whole factor that leaves both sides that long.
    """
    return decode_with_size(source, at_least)[0]


def decode_with_size(source: Any, at_least: int | None = None) -> tuple[Image.Image, tuple[int, int]]:
    """`decode`, and the upright height and width before any reduction."""
    with _opened(source) as image:
        size = image.size
        if at_least and image is not source and image.format in ("JPEG", "MPO"):
            image.draft(None, (at_least, at_least))
        else:
            size = (0, 0)  # known after loading, when Pillow has turned a TIFF upright
        deep_colour = image is not source and _has_deep_colour(image)
        image.load()
        if image.mode == "F" and not np.isfinite(np.asarray(image)).any():  # some may just mark "no data"
            raise Unreadable("all its pixels are NaN or infinite", source)
        turn = _turn(image)
        picture = to_rgb(_with_low_bytes(image, source) if deep_colour else image)
    width, height = size if any(size) else picture.size
    if at_least and min(picture.size) >= 2 * at_least:
        picture = picture.reduce(min(picture.size) // at_least)
    if turn is not None:
        picture = picture.transpose(turn)
    return picture, (width, height) if _is_sideways(turn) else (height, width)


def peek_size(source: Any) -> tuple[int, int]:
    """The upright height and width, from the header where the format allows."""
    with _opened(source) as image:
        turned = image.format != "TIFF" and _is_sideways(_turn(image))  # a TIFF's size is already upright
        return image.size if turned else (image.height, image.width)


@contextmanager
def _opened(source: Any) -> Iterator[Image.Image]:
    """`source` as a Pillow image that may not be loaded yet. Whatever fails inside becomes `Unreadable`."""
    too_large = f"it is past the limit of {MAX_PIXELS // 10**6} megapixels"
    try:
        if isinstance(source, Image.Image):
            yield source
        elif isinstance(source, str | os.PathLike | bytes | bytearray | memoryview):
            with _stream(source) as stream:
                image = _identify(stream, source)
                if image.width * image.height > MAX_PIXELS:
                    raise Unreadable(too_large, source)
                yield image
        else:
            yield _from_array(source)
    except UserError, MemoryError:
        raise
    except Image.DecompressionBombError as error:
        raise Unreadable(too_large, source) from error
    except Exception as error:  # Pillow's plug-ins raise many types for damaged data
        raise Unreadable(_cause(error, source), source) from error


def _stream(source: Any) -> IO[bytes]:
    return Path(source).open("rb") if isinstance(source, str | os.PathLike) else io.BytesIO(source)


def _identify(stream: IO[bytes], source: object) -> Image.Image:
    try:
        return Image.open(stream, formats=FORMATS)
    except UnidentifiedImageError:
        stream.seek(0)
        start = stream.read(64)
    if HEIF_SIGNATURE.match(start):
        stream.seek(0)
        return import_extra("pillow_heif", "heif", "Reading HEIC photos").HeifImageFile(stream)
    if not start:
        raise Unreadable("the file is empty", source)
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        raise Unreadable("it is a web page or other markup, not a picture", source)
    raise Unreadable("it is cut off or damaged" if SIGNATURE.match(start) else "it is not a picture", source)


def _from_array(source: Any) -> Image.Image:
    if hasattr(source, "detach"):
        source = source.detach().cpu()
    if not hasattr(source, "__array__"):
        raise Unreadable(f"expected a path, bytes, a Pillow image or an array, not {type(source).__name__}")
    pixels = stacked_pixels(np.asarray(source)[None])[0]
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _cause(error: Exception, source: object) -> str:
    if isinstance(source, Image.Image) and not isinstance(error, OSError) and _is_closed(source, error):
        return "it is a Pillow image that was closed before it was read"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return "it is cut off" if "truncated" in str(error).lower() else "it is cut off or damaged"


def _is_closed(image: Image.Image, error: Exception) -> bool:
    """After `close`, or after the `with` block of its own or of its file. Pillow has no public test."""
    return "closed" in str(error) or (isinstance(image, ImageFile.ImageFile) and image.fp is None)


def _turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # a damaged EXIF block must not cost the picture
        return None


def _is_sideways(turn: Image.Transpose | None) -> bool:
    return any(turn == UPRIGHT[orientation] for orientation in (5, 6, 7, 8))


def _raw_mode(tile: ImageFile._Tile) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _has_deep_colour(image: Image.Image) -> bool:
    tiles = getattr(image, "tile", None)
    return bool(tiles and _raw_mode(tiles[0]) in ("RGB;16B", "RGB;16L", "RGB;16N"))


def _with_low_bytes(high: Image.Image, source: Any) -> Image.Image:
    """Pillow keeps the high byte of 16-bit colour, which leaves 12-bit data nearly black.

    Reading the file again in the other byte order gives the low bytes.
    """
    native = "L" if sys.byteorder == "little" else "B"
    with _stream(source) as stream:
        low = Image.open(stream, formats=FORMATS)
        order = _raw_mode(low.tile[0])[-1].replace("N", native)
        swapped = "RGB;16B" if order == "L" else "RGB;16L"
        low.tile = [
            tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
            for tile in low.tile
        ]
        return Image.fromarray(to_bytes(np.asarray(high).astype(np.uint16) << 8 | np.asarray(low)))
