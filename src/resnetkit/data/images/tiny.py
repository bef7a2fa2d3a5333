"""A short cut to the decoder's pixels for tiny PNG and JPEG files that hold nothing else.

Opening such a file with Pillow takes several times as long as decoding it. One with a profile, an
orientation or transparency, or that is cut off, is left to the decoder.
"""

import struct

import imagecodecs
import numpy as np

MAX_BYTES, MAX_SIDE = 2**15, 128
PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
PNG_KINDS = (b"\x08\x00", b"\x08\x02")  # 8 bits of grey, or of RGB
PNG_CHUNKS = (b"IDAT", b"pHYs")
JPEG_SEGMENTS = (0xFFE0, 0xFFDB, 0xFFC4, 0xFFDD, 0xFFFE)  # JFIF, two kinds of table, restarts, a comment
JPEG_FRAME, JPEG_SCAN = 0xFFC0, 0xFFDA


def tiny_pixels(source: bytes | None) -> np.ndarray | None:
    """Contiguous uint8 HWC in grey or RGB, or None if `source` is not the bytes of such a file."""
    if not source or len(source) > MAX_BYTES:
        return None
    try:
        pixels = _png(source) if source.startswith(PNG_START) else _jpeg(source)
    except struct.error, RuntimeError, ValueError, OSError:
        return None
    return pixels if pixels is None or pixels.ndim == 3 else pixels[..., None]


def _png(content: bytes) -> np.ndarray | None:
    width, height, kind, interlaced = struct.unpack_from(">II2s2xB", content, 16)
    if max(width, height) > MAX_SIDE or kind not in PNG_KINDS or interlaced:
        return None
    place = 33
    while (chunk := struct.unpack_from(">I4s", content, place))[1] in PNG_CHUNKS:
        place += chunk[0] + 12
    return imagecodecs.spng_decode(content) if chunk[1] == b"IEND" else None


def _jpeg(content: bytes) -> np.ndarray | None:
    if not (content.startswith(b"\xff\xd8") and content.endswith(b"\xff\xd9")):
        return None
    place, bits, height, width, bands = 2, 0, 0, 0, 0
    while (segment := struct.unpack_from(">HH", content, place))[0] != JPEG_SCAN:
        if segment[0] == JPEG_FRAME:
            bits, height, width, bands = struct.unpack_from(">BHHB", content, place + 4)
        elif segment[0] not in JPEG_SEGMENTS:
            return None
        place += segment[1] + 2
    if bits != 8 or bands not in (1, 3) or not 0 < min(width, height) <= max(width, height) <= MAX_SIDE:
        return None
    return imagecodecs.jpeg8_decode(content)
