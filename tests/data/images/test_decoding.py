import struct
import sys
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from resnetkit import UserError
from resnetkit.data import Unreadable, decode
from resnetkit.data.images.decoding import decode_with_size, peek_size
from tests.data.making import encoded, photo

PICTURE = photo(1)
PIXELS = np.asarray(PICTURE)
GREY = np.asarray(PICTURE.convert("L"))
# What a camera stores for each orientation, from the table of the EXIF standard.
STORED = {
    1: PIXELS,
    2: PIXELS[:, ::-1],
    3: PIXELS[::-1, ::-1],
    4: PIXELS[::-1],
    5: PIXELS.swapaxes(0, 1),
    6: np.rot90(PIXELS),
    7: PIXELS[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(PIXELS, -1),
}


def error_of(image, expected=PIXELS):
    assert image.mode == "RGB"
    expected = np.asarray(expected)
    return np.abs(np.asarray(image, int) - (expected if expected.ndim == 3 else expected[..., None])).mean()


def png(width, height, depth, rows):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_comes_out_upright(orientation, kind):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encoded(Image.fromarray(STORED[orientation].copy()), kind, exif=exif)
    image, size = decode_with_size(content, 512)
    assert error_of(image) < 4
    assert size == peek_size(content) == (72, 96)


def test_real_photos_in_all_orientations_are_one_picture(shared):
    first, *others = (decode(shared / "data" / "exif" / f"Landscape_{n}.jpg", 150) for n in range(1, 9))
    assert first.width > first.height
    assert max(error_of(other, first) for other in others) < 5  # each has its own number drawn on it


def test_damaged_exif_does_not_cost_the_picture():
    for exif in (
        b"Exif\0\0garbage",
        b"Exif\0\0II*\0\xff\xff\xff\x7f",
        b"Exif\0\0II*\0\x08\0\0\0\x09\0\x12\x01",
    ):
        assert error_of(decode(encoded(PICTURE, "JPEG", exif=exif))) < 4


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("white", [65535, 4095])
def test_deep_grey_is_scaled_to_range(white, kind):
    deep = (GREY * (white / 255)).round().astype(np.uint16)
    assert error_of(decode(encoded(Image.fromarray(deep), kind)), GREY) == 0


@pytest.mark.parametrize("white", [65535, 4095])
def test_deep_colour_is_scaled_to_range(white):
    deep = (PIXELS * (white / 255)).round().astype(">u2")
    assert error_of(decode(png(96, 72, 16, b"".join(b"\0" + row.tobytes() for row in deep)))) == 0


@pytest.mark.parametrize(
    ("mode", "kind"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("RGB", "AVIF"), ("RGB", "WEBP"), ("RGB", "BMP")]
)
def test_modes_and_formats(mode, kind):
    assert error_of(decode(encoded(PICTURE.convert(mode), kind))) < 4


def test_heic_is_read_upright_and_asks_for_its_extra(monkeypatch, tmp_path):
    heif = pytest.importorskip("pillow_heif")
    exif = Image.Exif()
    exif[0x0112] = 6
    heif.from_bytes("RGB", (72, 96), STORED[6].tobytes()).save(
        tmp_path / "a.jpg", exif=exif.tobytes(), quality=90
    )
    assert error_of(decode(tmp_path / "a.jpg")) < 4
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UserError, match=r"pip install .*heif"):
        decode(tmp_path / "a.jpg")


def test_grey_and_palette_pictures_become_rgb():
    assert error_of(decode(encoded(PICTURE.convert("L"))), GREY) == 0
    indexed = PICTURE.quantize(64)
    colours = np.reshape(indexed.getpalette(), (-1, 3))
    assert error_of(decode(encoded(indexed)), colours[np.asarray(indexed)]) == 0


@pytest.mark.parametrize("kind", ["GIF", "TIFF", "MPO", "WEBP", "PNG"])
def test_the_first_of_several_frames(kind):
    assert error_of(decode(encoded(PICTURE, kind, save_all=True, append_images=[photo(2)]))) < 8


def test_transparency_lies_over_white():
    assert decode(encoded(Image.new("RGBA", (2, 2), (0, 0, 100, 51)))).getpixel((0, 0)) == (204, 204, 224)
    assert decode(encoded(Image.new("LA", (2, 2), (0, 0)))).getpixel((0, 0)) == (255, 255, 255)
    palette = Image.frombytes("P", (2, 1), b"\0\1")
    palette.putpalette([0, 0, 0, 200, 0, 0])
    for kind in ("GIF", "PNG"):
        assert np.asarray(decode(encoded(palette, kind, transparency=0))).tolist() == [
            [[255] * 3, [200, 0, 0]]
        ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"plain words", "not a picture"),
        (encoded(PICTURE, "JPEG")[:900], "cut off"),
        (encoded(PICTURE, "JPEG")[:30], "cut off"),
        (encoded(PICTURE)[:2000], "cut off"),
        (png(16_000, 16_000, 8, b""), "250 megapixels"),
        (png(100_000, 100_000, 8, b""), "250 megapixels"),
        (png(16_320, 12_240, 8, b"")[:45], "cut off"),  # a 200-megapixel phone photo is within the limit
    ],
    ids=range(9),
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, cause):
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(Unreadable, match=rf"bad\.jpg: .*{cause}"):
        decode(tmp_path / "bad.jpg")


@given(st.sampled_from(["JPEG", "PNG", "GIF", "BMP", "WEBP"]), st.integers(0, 10**6), st.integers(0, 255))
def test_damage_anywhere_gives_a_picture_or_a_cause(kind, place, value):
    content = bytearray(encoded(photo(0, (16, 12)), kind))
    content[place % len(content)] = value
    try:
        assert decode(bytes(content)).mode == "RGB"
    except Unreadable as error:
        assert error.cause.startswith("it is")


def test_arrays_and_tensors():
    chw = torch.tensor(PIXELS).permute(2, 0, 1)
    for source in (PICTURE, PIXELS, PIXELS / 255, PIXELS.astype(int), PIXELS.astype(float), chw, chw / 255):
        assert error_of(decode(source)) == 0
    with pytest.raises(UserError, match="normalised"):
        decode(chw / 128 - 1)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_large_picture_is_reduced_but_not_below_the_request(kind):
    image, size = decode_with_size(encoded(photo(1, (800, 600)), kind), 150)
    assert (image.size, size) == ((200, 150), (600, 800))
    assert error_of(image, photo(1, (200, 150))) < 3


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_pixels_that_are_not_numbers_never_pass_for_black(value):
    pixels = (GREY / 255).astype(np.float32)
    pixels[0, 0] = value
    for array in (pixels, np.full((8, 8, 3), value)):
        with pytest.raises(UserError, match="NaN or infinite"):
            decode(array)
    with pytest.raises(Unreadable, match="all its pixels"):
        decode(encoded(Image.fromarray(np.full_like(pixels, value)), "TIFF"))
    assert error_of(decode(encoded(Image.fromarray(pixels), "TIFF")), GREY) < 0.1


@pytest.mark.parametrize("kind", ["jpg", "png", "tif"])
def test_a_closed_pillow_image_is_called_that(tmp_path, kind):
    PICTURE.save(path := tmp_path / f"a.{kind}")
    with Image.open(path) as after_its_block, path.open("rb") as file:
        after_its_file = Image.open(file)
    (closed := decode(path)).close()
    for image in (after_its_block, after_its_file, closed):
        with pytest.raises(Unreadable, match="closed"):
            decode(image)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_jpeg_needs_all_its_pixels_but_not_its_end_marker(options):
    content = encoded(photo(1, (48, 32)), "JPEG", quality=95, **options)
    for missing in (1, 2):
        assert error_of(decode(content[:-missing]), decode(content)) == 0
    for length in range(content.rindex(b"\xff\xda") + 14, len(content) - 8, 3):
        with pytest.raises(Unreadable, match="cut off"):
            decode(content[:length])


def test_a_pngs_text_never_costs_the_picture():
    notes = PngImagePlugin.PngInfo()
    notes.add_text("history", "edit " * 10**6, zip=True)
    content = bytearray(encoded(PICTURE, pnginfo=notes))
    assert error_of(decode(content)) == 0
    content[60] ^= 1  # in the text, whose checksum is now wrong
    assert error_of(decode(content)) == 0


def test_a_very_long_picture_is_refused_from_its_header():
    with pytest.raises(Unreadable, match="100,000 pixels on a side"):
        decode(png(10_000_000, 1, 8, b""))


@pytest.mark.parametrize("mode", ["RGBA", "P", "CMYK"])
def test_a_huge_picture_is_converted_in_strips_to_the_same_pixels(monkeypatch, mode):
    image = photo(1, (203, 151)).convert("RGBA")
    image.putalpha(photo(2, image.size).convert("L"))
    content = encoded(image.convert(mode), "TIFF" if mode == "CMYK" else "PNG")
    whole = decode(content, 40)
    monkeypatch.setattr("resnetkit.data.images.decoding.HUGE_PIXELS", 1000)
    monkeypatch.setattr("resnetkit.data.images.bands.STRIP_PIXELS", 2000)
    assert error_of(decode(content, 40), whole) == 0
