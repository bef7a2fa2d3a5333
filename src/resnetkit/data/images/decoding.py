"""The one image decoder: a file, bytes, a Pillow image or an array becomes upright pixels."""

import io
import math
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from resnetkit.data.images import scientific
from resnetkit.data.images.bands import (
    DEEP_MODES,
    LUMA,
    Bands,
    PixelFormat,
    as_stack,
    require_pixels,
    strips,
    to_rgb,
)
from resnetkit.data.images.pillow_limits import MAX_PIXELS, raised_limits
from resnetkit.data.images.profiles import PROFILE, changes_colours, in_srgb
from resnetkit.data.images.ranges import Range
from resnetkit.data.images.scientific import TIFF_SIGNATURE, Raster, Unsupported
from resnetkit.support.errors import UserError, import_extra
from resnetkit.support.text import counted

MAX_LENGTH = 100_000  # of a side: resizing takes memory for each column, however few rows there are
MAX_BYTES = 1_000_000_000  # of the values, which is what Pillow takes for MAX_PIXELS
HUGE_PIXELS = 50_000_000  # larger pictures are decoded one at a time, however many threads there are
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000")
HEIF_SIGNATURE = re.compile(rb"....ftyp(hei[cxms]|hev[cxms]|mif1|msf1)", re.DOTALL)
SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|BM....\0\0\0\0|RIFF....WEBP|....ftypavi[fs]|%b|%b"
    % (TIFF_SIGNATURE.pattern, HEIF_SIGNATURE.pattern),
    re.DOTALL,
)
OTHER_FORMATS = {
    "DICOM": rb".{128}DICM",
    "JPEG XL": rb"\xff\x0a|....JXL ",
    "Photoshop": rb"8BPS",
    "OpenEXR": rb"v/1\x01",
    "FITS": rb"SIMPLE  =",
    "PDF": rb"%PDF",
    "ICO": rb"\0\0\x01\0",
    "QOI": rb"qoif",
}
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

_SIDEWAYS = {UPRIGHT[orientation] for orientation in (5, 6, 7, 8)}
_TOO_LARGE = f"it is past the limit of {MAX_PIXELS // 10**6} megapixels"
_FILES = (str, bytes, os.PathLike, bytearray, memoryview)
_END_OF_JPEG = b"\xff\xd9"
_JPEG_NOISE = b"".join(b"\x5a" * 64 + bytes([0xFF, restart]) for restart in range(0xD0, 0xD8))
_one_at_a_time = threading.Lock()


class Unreadable(UserError):
    """One picture cannot be read. `cause` says why, without naming it."""

    def __init__(self, cause: str, source: object = None) -> None:
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the picture"
        super().__init__(f"Cannot read {name}: {cause}.")
        self.cause = cause


def decode(source: Any, at_least: int | None = None, value_range: Range | None = None) -> Image.Image:
    """The picture that a viewer shows; of several frames, the first.

    With `at_least`, a large picture is reduced by a whole factor that leaves both sides that long.
    `value_range` is black and white for a picture of more than 8 bits, in place of the fixed rule.
    """
    with _opened(source) as opened, _room_for(opened):
        return in_srgb(_shown(opened, source, at_least, value_range, any_bands=True)[0])


def decode_with_size(
    source: Any, at_least: int | None = None, value_range: Range | None = None
) -> tuple[Image.Image, tuple[int, int]]:
    """`decode` short of `in_srgb`, and the upright height and width before any reduction.

    Pictures are recognised by these pixels, which no version of a colour library changes. One whose bands
    are no colours is refused.
    """
    with _opened(source) as opened, _room_for(opened):
        return _shown(opened, source, at_least, value_range)


def decode_levels(source: Any, wanted: PixelFormat) -> np.ndarray:
    """The upright picture at its full size, with all its bands and all its depth: HWC."""
    with _opened(source) as opened, _room_for(opened):
        if wanted.channels in (1, 3) and _is_photo(opened):
            levels = np.asarray(in_srgb(_shown(opened, source, None, wanted.value_range)[0]), wanted.dtype)
        else:
            bands = _bands(opened, source, wanted.value_range, _is_array(source)).with_count(wanted.channels)
            levels = bands.levels(wanted.value_range, wanted.deep)
            if (turn := _turn(opened)) is not None:
                planes = map(Image.fromarray, np.moveaxis(levels, 2, 0))
                levels = np.dstack([np.asarray(plane.transpose(turn)) for plane in planes])
    match levels.shape[2], wanted.channels:
        case 1, 3:
            return np.broadcast_to(levels, (*levels.shape[:2], 3))
        case 3, 1:
            return (levels @ LUMA)[..., None].clip(0, 255).astype(levels.dtype, copy=False)
        case found, channels if found != channels:
            raise Unreadable(f"it has {counted(found, 'band')}, and {channels} are expected", source)
    return levels


def _is_photo(opened: Image.Image | Raster) -> bool:
    """Whether 8-bit sRGB is all there is to it. Colour profiles are applied at 8 bits."""
    return not isinstance(opened, Raster) or changes_colours(opened.profile)


def _shown(
    opened: Image.Image | Raster,
    source: Any,
    at_least: int | None,
    value_range: Range | None,
    any_bands: bool = False,
) -> tuple[Image.Image, tuple[int, int]]:
    if isinstance(opened, Raster):
        bands = _bands(opened, source, value_range, check=_is_array(source))
        # The fourth of four is taken for alpha or near infrared, as viewers take it.
        if (count := bands.values.shape[2]) not in (1, 3, 4) and not any_bands:
            raise Unreadable(f"it has {count} bands, and a grey or colour picture is expected", source)
        if any_bands and bands.alpha_is_a_band:
            bands = bands.with_count(count + 1)
        image = bands.shown(value_range, stretch=any_bands)
        size, profile = image.size, opened.profile
    else:
        image, size = _loaded(opened, source, at_least)
        profile = image.info.get(PROFILE)
    turn = _turn(opened)
    picture = _reduced_rgb(image, max(min(image.size) // at_least, 1) if at_least else 1)
    if turn is not None:
        picture = picture.transpose(turn)
    if profile:
        picture.info[PROFILE] = profile
    return picture, size if _is_sideways(turn) else size[::-1]


def peek_size(source: Any) -> tuple[int, int]:
    """The upright height and width, from the header where the format allows."""
    with _opened(source) as opened:
        is_upright = getattr(opened, "format", None) == "TIFF"  # Pillow has turned its size
        return opened.size if not is_upright and _is_sideways(_turn(opened)) else opened.size[::-1]


def peek_bands(source: Any, check: bool = False) -> Bands | int:
    """A picture's values. For an 8-bit photo only the header is read, to give 1 for grey or 3 for colour.

    With `check`, an array that `decode` would refuse is refused.
    """
    with _opened(source) as opened, _room_for(opened):
        if _is_photo(opened):
            return 1 if getattr(opened, "mode", "") in ("1", "L", "LA") else 3
        return _bands(opened, source, None, check and _is_array(source))


@contextmanager
def _opened(source: Any) -> Iterator[Image.Image | Raster]:
    """`source`, which may not be loaded yet. Whatever fails inside becomes `Unreadable`."""
    try:
        is_file = isinstance(source, _FILES)
        with raised_limits, _stream(source) if is_file else nullcontext() as stream:
            opened = _identify(stream, source) if stream else _from_object(source)
            if isinstance(opened, Image.Image) and opened.mode in DEEP_MODES:
                opened = _as_raster(opened)
            if is_file and math.prod(opened.size) > MAX_PIXELS:
                raise Unreadable(_TOO_LARGE, source)
            if is_file and isinstance(opened, Raster) and opened.nbytes > MAX_BYTES:
                raise Unreadable(f"its values are past the limit of {MAX_BYTES // 10**9} GB", source)
            if max(opened.size) > MAX_LENGTH:
                raise Unreadable(f"it is past the limit of {MAX_LENGTH:,} pixels on a side", source)
            yield opened
    except UserError, MemoryError:
        raise
    except Image.DecompressionBombError as error:
        raise Unreadable(_TOO_LARGE, source) from error
    except Exception as error:  # the libraries raise many types for damaged data
        raise Unreadable(_cause(error, source), source) from error


def _room_for(opened: Image.Image | Raster) -> Any:
    return _one_at_a_time if math.prod(opened.size) > HUGE_PIXELS else nullcontext()


def _stream(source: Any) -> IO[bytes]:
    return Path(source).open("rb") if isinstance(source, str | os.PathLike) else io.BytesIO(source)


def _identify(stream: IO[bytes], source: object) -> Image.Image | Raster:
    try:
        image = Image.open(stream, formats=FORMATS)
    except UnidentifiedImageError, ValueError:
        stream.seek(0)
        start = stream.read(132)
    except OSError as error:
        raise Unreadable(
            f"it is cut off in its header, or of a kind that is not supported ({error})", source
        ) from error
    else:
        return scientific.in_place_of(image, stream) or image
    if HEIF_SIGNATURE.match(start):
        stream.seek(0)
        return import_extra("pillow_heif", "heif", "Reading HEIC photos").HeifImageFile(stream)
    if raster := scientific.unknown_to_pillow(stream, start):
        return raster
    if not start:
        raise Unreadable("the file is empty", source)
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        raise Unreadable("it is a web page or other markup, not a picture", source)
    for name, signature in OTHER_FORMATS.items():
        if re.match(signature, start, re.DOTALL):
            raise Unreadable(
                f"it is in the {name} format, which is not supported: save it as PNG or TIFF", source
            )
    if SIGNATURE.match(start):
        raise Unreadable("it is cut off or damaged", source)
    raise Unreadable("it is not a picture in any supported format", source)


def _from_object(source: Any) -> Image.Image | Raster:
    if isinstance(source, Image.Image):
        return source
    if hasattr(source, "detach"):
        source = source.detach().cpu()
    if not hasattr(source, "__array__"):
        raise Unreadable(f"expected a path, bytes, a Pillow image or an array, not {type(source).__name__}")
    pixels = as_stack(np.asarray(source)[None])[0]
    if pixels.dtype == np.uint8 and pixels.shape[2] in (1, 3):
        return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    bands = replace(Bands.of(pixels), alpha_is="a guess") if pixels.shape[2] == 4 else Bands(pixels)
    return Raster((pixels.shape[1], pixels.shape[0]), pixels.nbytes, lambda: bands)


def _as_raster(image: Image.Image) -> Raster:
    def orientation() -> int:
        return image.getexif().get(ExifTags.Base.Orientation, 1)

    return Raster(image.size, 4 * math.prod(image.size), lambda: Bands.of(np.asarray(image)), orientation)


def _is_array(source: object) -> bool:
    return hasattr(source, "__array__")


def _bands(opened: Image.Image | Raster, source: object, value_range: Range | None, check: bool) -> Bands:
    if isinstance(opened, Image.Image):
        return Bands.of(np.asarray(opened if opened.mode in ("L", "LA", "RGBA") else to_rgb(opened)))
    bands = opened.read()
    if check:
        require_pixels(bands.with_count(4).values, value_range)
    if np.isnan(bands.sample).all():
        raise Unreadable("all its pixels are NaN or infinite, or marked as without data", source)
    return bands


def _loaded(image: Image.Image, source: Any, at_least: int | None) -> tuple[Image.Image, tuple[int, int]]:
    """The image with its pixels, which for a JPEG may be reduced already, and its full width and height."""
    if image is source or image.format not in ("JPEG", "MPO"):
        image.load()
        return image, image.size  # known only now, when Pillow has turned a TIFF upright
    size = image.size
    try:
        return _drafted(image, at_least), size
    except OSError:
        # If it lacks only its end marker, nothing that is put before that marker changes a pixel.
        with _stream(source) as stream:
            content = stream.read().removesuffix(b"\xff")
        ended, padded = (
            _drafted(Image.open(io.BytesIO(content + more + _END_OF_JPEG), formats=["JPEG"]), at_least)
            for more in (b"", _JPEG_NOISE)
        )
        if ended.tobytes() != padded.tobytes():
            raise
        return ended, size


def _drafted(image: Image.Image, at_least: int | None) -> Image.Image:
    if at_least:
        image.draft(None, (at_least, at_least))
    image.load()
    return image


def _reduced_rgb(image: Image.Image, factor: int) -> Image.Image:
    def converted(part: Image.Image) -> Image.Image:
        part = to_rgb(in_srgb(part) if part.mode == "CMYK" else part)
        return part.reduce(factor) if factor > 1 else part

    if factor == 1 or math.prod(image.size) <= HUGE_PIXELS:
        return converted(image)
    picture = Image.new("RGB", (-(-image.width // factor), -(-image.height // factor)))
    for rows in strips(image.height, image.width, factor):
        picture.paste(
            converted(image.crop((0, rows.start, image.width, rows.stop))), (0, rows.start // factor)
        )
    return picture


def _cause(error: Exception, source: object) -> str:
    if isinstance(error, Unsupported):
        return str(error)
    if isinstance(source, Image.Image) and not isinstance(
        error, OSError
    ):  # Pillow has no public test for it.
        return "it is a Pillow image that was closed before it was read"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    if isinstance(error, NotImplementedError):
        return f"it is of a kind that is not supported ({error})"
    return "it is cut off or damaged"


def _turn(opened: Image.Image | Raster) -> Image.Transpose | None:
    try:
        if isinstance(opened, Raster):
            return UPRIGHT.get(opened.orientation())
        return UPRIGHT.get(opened.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # a damaged EXIF block must not cost the picture
        return None


def _is_sideways(turn: Image.Transpose | None) -> bool:
    return turn in _SIDEWAYS
