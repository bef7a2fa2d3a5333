"""Which classes are taken for which, in forms that stay readable from two classes to thousands."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from resnetkit.reports.pictures import colours

TABLE_CLASSES = 16  # with more, the table has the most confused ones, and a picture has them all
PICTURE_CELLS = 250
COMMONEST = 12


@dataclass(frozen=True)
class Cell:
    count: int
    share: float  # of the images that have the row's label


@dataclass(frozen=True)
class Confusion:
    names: list[str]  # of the table's rows, which are labels, and of its columns, which are answers
    rows: list[list[Cell]]
    commonest: list[tuple[str, str, Cell]]  # label, answer
    picture: Image.Image | None


def confusion(classes: Sequence[str], labels: NDArray[np.integer], answers: NDArray[np.integer]) -> Confusion:
    counts = Counter(zip(labels.tolist(), answers.tolist(), strict=True))
    sizes = np.bincount(labels, minlength=len(classes))
    mistakes = [(label, answer) for (label, answer), _ in counts.most_common() if label != answer]

    def cell(label: int, answer: int) -> Cell:
        return Cell(counts[label, answer], counts[label, answer] / max(sizes[label], 1))

    by_interest = dict.fromkeys([*(index for pair in mistakes for index in pair), *range(len(classes))])
    shown = sorted(list(by_interest)[:TABLE_CLASSES])
    return Confusion(
        names=[classes[index] for index in shown],
        rows=[[cell(label, answer) for answer in shown] for label in shown],
        commonest=[(classes[i], classes[j], cell(i, j)) for i, j in mistakes[:COMMONEST]],
        picture=_picture(labels, answers, len(classes)) if len(classes) > TABLE_CLASSES else None,
    )


def _picture(labels: NDArray[np.integer], answers: NDArray[np.integer], classes: int) -> Image.Image:
    """The whole matrix. Neighbouring classes share a cell where one each would be too small to see."""
    cells = min(classes, PICTURE_CELLS)
    counts, _, _ = np.histogram2d(labels, answers, bins=cells, range=[(0, classes)] * 2)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    return Image.fromarray(colours(np.sqrt(shares), "Blues"))  # the root keeps rare mistakes visible
