"""The page of `resnet check`: what a data set holds, and its faults as pictures."""

from collections.abc import Callable
from itertools import chain
from typing import TYPE_CHECKING

from PIL import Image

from resnetkit.data.sources.options import NOUNS
from resnetkit.reports.pages import common_path, render

if TYPE_CHECKING:
    from resnetkit.data import Findings

# The page names every finding up to the first limit, and has pictures up to the other two.
NAMED, PICTURED_GROUPS, PICTURED_COPIES = 1000, 24, 4


def check_page(findings: Findings, picture: Callable[[int], Image.Image]) -> str:
    """`picture` gives the picture that a finding's `index` stands for, as `Dataset.image` does."""
    copies = chain(*findings.duplicates, *findings.conflicts, *findings.leaks)
    paths = [*(copy.path for copy in copies), *(problem.path for problem in findings.unreadable)]
    return render(
        "check.html",
        [findings.name, common_path(paths)],
        title=findings.name,
        found=findings,
        nouns=NOUNS[findings.task],
        picture=picture,
        named=NAMED,
        pictured_groups=PICTURED_GROUPS,
        pictured_copies=PICTURED_COPIES,
    )
