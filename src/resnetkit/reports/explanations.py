"""The page of `resnet explain`: each photo beside its class activation map."""

from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from resnetkit.reports.pages import render


@dataclass(frozen=True)
class Explanation:
    name: str
    picture: Image.Image
    overlay: Image.Image
    shown: str  # the class that the map is for
    probability: float  # of that class
    top: Sequence[tuple[str, float]]  # the likeliest classes, the answer first
    unsure: bool


def explanation_page(
    title: str, explanations: Sequence[Explanation], errors: Sequence[tuple[str, str]] = ()
) -> str:
    """`errors` holds the name of each file that could not be read, and the cause."""
    return render("explain.html", title=title, explanations=explanations, errors=errors)
