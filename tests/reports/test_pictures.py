import base64
import io
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from resnetkit.data.audit.findings import Copy, Findings, Problem
from resnetkit.reports.charts import Axis, Chart, Series
from resnetkit.reports.check import check_page
from resnetkit.reports.explanations import Explanation, explanation_page
from resnetkit.reports.pictures import overlay, picture_uri
from tests.reports.reading import AWKWARD, Page

GREY = Image.new("RGB", (400, 200), "grey")


def brightest(picture):
    row, column = np.unravel_index(np.asarray(picture.convert("L")).argmax(), picture.size[::-1])
    return column, row


@given(st.integers(0, 3), st.integers(0, 3))
def test_the_overlay_is_brightest_in_the_maps_peak_cell_within_the_box(row, column):
    heat = np.zeros((4, 4))
    heat[row, column] = 3
    x, y = brightest(overlay(GREY, heat))
    assert (x // 100, y // 50) == (column, row)
    x, y = brightest(overlay(GREY, heat, box=(100, 0, 300, 200)))
    assert ((x - 100) // 50, y // 50) == (column, row)


@pytest.mark.parametrize("heat", [[[1.0]], [[np.nan, np.nan]]])
def test_a_map_that_says_nothing_highlights_nothing(heat):
    assert len(overlay(GREY, heat).getcolors()) == 1


def test_a_page_does_not_carry_a_photos_private_data():
    photo = GREY.copy()
    photo.info |= {"comment": b"secret", "xmp": b"secret"}
    content = base64.b64decode(picture_uri(photo, 100).partition(",")[2])
    assert b"secret" not in content
    assert Image.open(io.BytesIO(content)).size == (100, 50)


def test_a_chart_keeps_text_as_text_and_ignores_the_users_matplotlib_settings():
    def draw():
        return Chart("$x$ <b>", Axis("x"), Axis("y"), [Series("a & b", [0, 1], [1, 2])]).svg

    with matplotlib.rc_context({"text.usetex": True, "lines.marker": "x"}):
        assert (svg := draw()) and matplotlib.rcParams["text.usetex"]
    assert svg == draw()
    assert {"$x$ <b>", "a & b"} <= set(ElementTree.fromstring(svg).itertext())


def test_the_explanation_page():
    items = [Explanation(name, GREY, GREY, name, 0.4, [(name, 0.4)], name == "<b>") for name in AWKWARD]
    page = Page(explanation_page("<i>", items, [("<u>.jpg", "the file is empty")]))
    assert page.is_self_contained()
    assert {*AWKWARD, "<i>", "<u>.jpg", "the file is empty"} <= set(page.texts)
    assert (len(page.images()), page.text.count("is unsure")) == (2 * len(AWKWARD), 1)


def test_the_check_page_names_every_finding_and_decodes_only_a_few():
    counts, asked = dict.fromkeys(AWKWARD, 50), []
    groups = [
        [Copy(f"<{n}-{k}>.jpg", "<b>", "train", 10 * n + k, True) for k in range(6)] for n in range(100)
    ]
    unreadable = [Problem("<u>.jpg", "the file is empty", "train")]
    found = Findings("<i>", counts, {"train": counts}, {"median": (3, 4)}, unreadable, groups, [], [], [])
    page = Page(check_page(found, lambda index: asked.append(index) or GREY))
    assert page.is_self_contained()
    assert all(copy.path in page.text for group in groups for copy in group)
    assert {*AWKWARD, "<u>.jpg"} <= set(page.texts)
    assert len(asked) == len(page.images()) == 96
