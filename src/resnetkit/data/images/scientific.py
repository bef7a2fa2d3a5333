"""Files whose numbers Pillow would cut to 8 bits or cannot read: tifffile and imagecodecs read those."""

import math
import re
import struct
from collections.abc import Callable
from dataclasses import replace
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from resnetkit.data.images.bands import Bands
from resnetkit.data.images.profiles import PROFILE

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

TIFF_SIGNATURE = re.compile(rb"II[*+]\0|MM\0[*+]")
Tag = ExifTags.Base
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _YCBCR = 0, 1, 2, 6  # TIFF's photometric interpretations
_PREMULTIPLIED, _ALPHA = 1, 2  # and its kinds of extra samples
_PILLOW_COMPRESSIONS = {1, 5, 6, 7, 8, 32773, 32946}  # none, LZW, JPEG, Deflate and PackBits
_HAS_CHANNELS = re.compile(r'^channels=|SizeC="|"axes": "\w*C', re.MULTILINE)  # ImageJ, OME, tifffile
_JPEG_SEGMENT = struct.Struct(">xBH")
_JPEG_FRAME = struct.Struct(">BHHB")
_JPEG_FRAMES = (0xC0, 0xC1, 0xC2, 0xC3)


class Unsupported(Exception):
    """The file may well be sound. The text says what it has that is not read."""


class Raster(NamedTuple):
    """A picture of which only the header has been read."""

    size: tuple[int, int]  # width and height, as stored
    nbytes: int  # that reading it takes
    read: Callable[[], Bands]
    orientation: Callable[[], int] = lambda: 1
    profile: bytes | None = None


def in_place_of(image: Image.Image, stream: IO[bytes]) -> Raster | None:
    """The picture that Pillow has opened from `stream`, if Pillow would not read all of it."""
    match image.format:
        case "PNG" if ";16" in str(image.tile and image.tile[0].args):  # type: ignore[attr-defined]
            return _coded(image, stream, "png_decode", 16)
        case "JPEG2000" if image.mode in ("RGB", "RGBA") and (bits := _jpeg2000_bits(stream)) > 8:
            return _coded(image, stream, "jpeg2k_decode", bits)
        case "TIFF" if _is_scientific(image.tag_v2):  # type: ignore[attr-defined]
            return _tiff(stream)
    return None


def unknown_to_pillow(stream: IO[bytes], start: bytes) -> Raster | None:
    """A TIFF of any kind, a JPEG of more than 8 bits, or a PNG with a flaw in a chunk that is no pixels."""
    if TIFF_SIGNATURE.match(start):
        return _tiff(stream)
    if start.startswith(b"\x89PNG") and len(start) >= 24:
        width, height = struct.unpack(">II", start[16:24])
        return Raster((width, height), 8 * width * height, lambda: _decoded(stream, "png_decode", 16))
    if start.startswith(b"\xff\xd8\xff"):
        return _deep_jpeg(stream)
    return None


def _coded(image: Image.Image, stream: IO[bytes], codec: str, bits: int) -> Raster:
    def orientation() -> int:
        return Image.Image.getexif(image).get(Tag.Orientation, 1)  # a PNG's own method would decode it

    size = 2 * len(image.getbands()) * image.width * image.height
    return Raster(
        image.size, size, lambda: _decoded(stream, codec, bits), orientation, image.info.get(PROFILE)
    )


def _decoded(stream: IO[bytes], codec: str, bits: int) -> Bands:
    import imagecodecs

    stream.seek(0)
    return Bands.of(getattr(imagecodecs, codec)(stream.read())).with_bits(bits)


def _jpeg2000_bits(stream: IO[bytes]) -> int:
    """From the first component in the SIZ segment."""
    stream.seek(0)
    found = re.search(rb"\xff\x4f\xff\x51.{38}(.)", stream.read(2**16), re.DOTALL)
    return found[1][0] % 128 + 1 if found else 8


def _deep_jpeg(stream: IO[bytes]) -> Raster | None:
    stream.seek(-2, 2)
    if stream.read() != b"\xff\xd9":  # the codec would make up what is cut off
        return None
    stream.seek(2)
    while (segment := _JPEG_SEGMENT.unpack(stream.read(4)))[0] not in _JPEG_FRAMES:
        stream.seek(max(segment[1] - 2, 0), 1)
    bits, height, width, count = _JPEG_FRAME.unpack(stream.read(6))
    if bits == 8:
        return None
    return Raster((width, height), 2 * count * width * height, lambda: _decoded(stream, "jpeg8_decode", bits))


def _is_scientific(tags: dict) -> bool:
    bits = max(tags.get(Tag.BitsPerSample, (1,)))
    if bits < 8 or tags.get(Tag.PhotometricInterpretation, _BLACK_IS_ZERO) > _RGB:  # a fax, a palette or inks
        return False
    return (
        bits > 8
        or max(tags.get(Tag.SampleFormat, (1,))) > 1
        or Tag.ExtraSamples in tags
        or tags.get(Tag.Compression, 1) not in _PILLOW_COMPRESSIONS
        or bool(_HAS_CHANNELS.search(str(tags.get(Tag.ImageDescription, ""))))
    )


def _tiff(stream: IO[bytes]) -> Raster:
    import tifffile

    stream.seek(0)
    file = tifffile.TiffFile(stream)  # the stream stays its owner's to close
    page = file.pages.first
    if page.dtype is None or page.dtype.kind == "c":
        raise Unsupported("it is a TIFF of complex or unusual numbers, which are not supported")
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        raise Unsupported(f"it is a TIFF with compression {name}, which is not supported")
    if page.photometric > _RGB and not (page.photometric == _YCBCR and page.is_jfif):
        name = getattr(page.photometric, "name", page.photometric)
        raise Unsupported(f"it is a TIFF whose kind of colour, {name}, is not supported at this depth")
    channels = _channel_pages(file)
    return Raster(
        (page.imagewidth, page.imagelength),
        page.nbytes * len(channels),
        lambda: _tiff_bands(file, page, channels),
        lambda: int(page.tags.valueof(Tag.Orientation, 1)),
        page.iccprofile,
    )


def _channel_pages(file: TiffFile) -> list[int]:
    """A microscope stores each channel as a page. These are those of the first plane and moment."""
    page = file.pages.first
    if page.samplesperpixel == 1 and _second_page(file) > file.filehandle.size:
        raise EOFError  # it may have been a channel
    if page.samplesperpixel > 1 or not _HAS_CHANNELS.search(page.description):
        return [0]
    series = file.series[0]
    axes, shape = series.axes[: -page.ndim], series.shape[: -page.ndim]
    if "C" not in axes or len(series) < math.prod(shape):
        return [0]
    place = axes.index("C")
    return [channel * math.prod(shape[place + 1 :]) for channel in range(shape[place])]


def _second_page(file: TiffFile) -> int:
    """Its offset, or 0. tifffile only logs one that lies outside the file."""
    layout, handle = file.tiff, file.filehandle
    handle.seek(file.pages.first.offset)
    (tags,) = struct.unpack(layout.tagnoformat, handle.read(layout.tagnosize))
    handle.seek(tags * layout.tagsize, 1)
    return int.from_bytes(handle.read(layout.offsetsize), "little" if layout.byteorder == "<" else "big")


def _tiff_bands(file: TiffFile, page: TiffPage, channels: list[int]) -> Bands:
    if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > file.filehandle.size:
        raise EOFError
    if len(channels) > 1:
        values = np.moveaxis(file.asarray(channels, series=0, maxworkers=1), 0, -1)
    else:  # separate bands, depth, height, width, interleaved bands
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        values = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
    has_alpha = bool(page.extrasamples) and page.extrasamples[-1] in (_PREMULTIPLIED, _ALPHA)
    bands = Bands(values[..., :-1], values[..., -1]) if has_alpha else Bands(values)
    states_polarity = Tag.PhotometricInterpretation in page.tags
    return replace(
        bands.with_bits(int(np.max(page.bitspersample))),
        premultiplied=has_alpha and page.extrasamples[-1] == _PREMULTIPLIED,
        alpha_is="labelled" if _ALPHA in page.extrasamples else "sure",
        inverted=states_polarity and page.photometric == _WHITE_IS_ZERO,
        no_data=page.nodata if "GDAL_NODATA" in page.tags else None,
    )
