"""The page of `resnet explain`: each photo beside its class activation map."""

from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from resnetkit.reports.pages import common_path, render


@dataclass(frozen=True)
class Explanation:
    name: str
    picture: Image.Image
    overlay: Image.Image
    shown: str  # the class that the map is for
    amount: str  # its probability or value
    top: Sequence[tuple[str, float]]  # the likeliest classes, the answer first
    unsure: bool


def explanation_page(
    title: str, explanations: Sequence[Explanation], errors: Sequence[tuple[str, str]] = ()
) -> str:
    """`errors` holds the name of each file that could not be read, and the cause."""
    names = [*(one.name for one in explanations), *(name for name, _ in errors)]
    return render("explain.html", [common_path(names)], title=title, explanations=explanations, errors=errors)
