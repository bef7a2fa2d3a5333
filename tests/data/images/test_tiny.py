import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from resnetkit.data import Unreadable, decode
from resnetkit.data.images.tiny import tiny_pixels
from tests.data.making import encoded, photo

PLAIN = [("PNG", {}), ("PNG", {"dpi": (72, 72)}), *(("JPEG", {"subsampling": n}) for n in range(3))]


@pytest.mark.parametrize(("kind", "options"), PLAIN)
@given(st.tuples(st.integers(1, 70), st.integers(1, 70)), st.sampled_from(["L", "RGB"]))
def test_the_short_cut_gives_the_decoders_pixels(kind, options, size, mode):
    content = encoded(photo(0, size).convert(mode), kind, **options)
    np.testing.assert_array_equal(
        tiny_pixels(content), np.atleast_3d(decode(content).convert(mode)), strict=True
    )


def test_what_changes_the_pixels_is_left_to_the_decoder():
    picture, exif = photo(0, (8, 6)), Image.Exif()
    exif[0x0112] = 6
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    files = [
        encoded(picture, kind, **more)
        for kind in ("PNG", "JPEG")
        for more in ({"exif": exif}, {"icc_profile": profile})
    ]
    files += [encoded(picture.convert(mode)) for mode in ("P", "RGBA", "1", "I;16")]
    files += [encoded(picture, transparency=(0, 0, 0)), encoded(picture.convert("CMYK"), "JPEG")]
    assert [tiny_pixels(content) for content in files] == [None] * len(files)


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_a_damaged_file_never_gets_pixels_that_the_decoder_would_not_give(kind, capfd):
    whole, random = encoded(photo(0, (24, 24)), kind), np.random.default_rng(0)
    for place in range(len(whole)):
        for content in (whole[:place], whole[:place] + random.bytes(1) + whole[place + 1 :]):
            if (pixels := tiny_pixels(content)) is not None:
                try:
                    np.testing.assert_array_equal(pixels, decode(content), f"byte {place}")
                except Unreadable:
                    pytest.fail(f"The decoder refuses the change of byte {place}.")
    assert capfd.readouterr().err == ""
