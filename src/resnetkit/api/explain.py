"""`resnet explain`: class activation maps drawn over upright photos."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from resnetkit.api.loading import Model, load
from resnetkit.api.training_data import training_path
from resnetkit.data import Preprocessing
from resnetkit.data.sources.listing import class_name
from resnetkit.data.sources.walking import MAP_MARK, MAP_SUFFIX, contents
from resnetkit.inference.classifier import Classifier
from resnetkit.inference.explanation import activation_maps, class_index
from resnetkit.inference.prediction.streaming import (
    Batch,
    Prediction,
    cause_of,
    path_of,
    predictions,
    sources_of,
)
from resnetkit.reports.explanations import Explanation, explanation_page
from resnetkit.reports.pictures import Box, overlay, shrunk
from resnetkit.support.console import ConsoleProgress
from resnetkit.support.errors import UserError, nothing_read
from resnetkit.support.files import atomic, refuse_existing, refuse_inside, write_text
from resnetkit.support.prefetch import prefetch
from resnetkit.support.progress import Progress
from resnetkit.support.threads import thread_quota
from resnetkit.tasks import SingleLabel
from resnetkit.tasks.wording import figure

PAGE_NAME = "index.html"
FILE_SIDE, PAGE_SIDE = 1024, 480  # pixels
ON_PAGE = 200  # pictures; every one gets its file
TOP = 3


@dataclass(frozen=True, eq=False)
class Explained:
    prediction: Prediction
    shown: str  # the class, label or number that the map is for
    probability: float | None  # of that class or label
    file: Path  # the photo with the map over it
    map: np.ndarray  # (h, w), from 0 to 1, over the part of the photo that the model sees
    peak: tuple[float, float]  # x and y, as shares of the upright photo's width and height


@dataclass(frozen=True)
class Explanations:
    page: Path
    pictures: list[Explained]
    errors: list[tuple[str, str]]  # each file that could not be read, and the cause


def explain(
    model: Model,
    inputs: Any,
    out: str | PathLike[str],
    *,
    label: str | int | None = None,
    file_column: str | int | None = None,
    device: str = "auto",
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Explanations:
    """Write each picture's map, and a page that shows them all.

    The map is for `label`, or else for the predicted class, the likeliest label or the first number.
    """
    progress = progress or ConsoleProgress()
    folder = Path(out)
    for earlier in (folder / PAGE_NAME, *folder.glob(f"*{MAP_SUFFIX}")):
        refuse_existing(earlier, overwrite)
    classifier = load(model, device=device, progress=progress)
    refuse_inside(folder, training_path(classifier), "maps")
    if isinstance(classifier.task, SingleLabel):
        refuse_inside(folder, _class_folders_around(folder, classifier.classes), "maps")
    chosen = None if label is None else class_index(classifier.classes, label)
    sources, taken = sources_of(inputs, file_column), dict[str, int]()
    explained, cards, errors = list[Explained](), list[Explanation](), list[tuple[str, str]]()

    def mapped() -> Iterator[_Mapped]:
        """Threads decode before this and draw after it, while the network runs here."""
        opened = prefetch(partial(_open, classifier.preprocessing), sources, thread_quota())
        for place, (path, found) in enumerate(zip(map(path_of, sources), opened, strict=True)):
            name = path or str(place)
            if isinstance(found, str):
                errors.append((name, found))
                advance(1)
                continue
            picture, photo = found
            answer, index, probability = _answer(classifier, picture, path, chosen)
            heat = activation_maps(classifier, picture[None], [index])[0]
            left, top, right, bottom = map(round, classifier.preprocessing.box(*photo.size))
            box, file = (left, top, right, bottom), folder / _file_name(name, taken)
            shown, peak = classifier.classes[index], _peak(heat, box, photo.size)
            yield _Mapped(name, photo, box, Explained(answer, shown, probability, file, heat, peak))

    with progress.task("Explaining", len(sources), "images") as advance:
        for result, card in prefetch(_draw, mapped(), thread_quota()):
            explained.append(result)
            cards += [card] if len(cards) < ON_PAGE else []
            advance(1)
    if not explained:
        raise nothing_read(errors)
    part = f": the first {len(cards)} of {len(explained):,} pictures" if len(explained) > len(cards) else ""
    with progress.task("Writing the page"):
        write_text(folder / PAGE_NAME, explanation_page(f"Where the model looked{part}", cards, errors))
    return Explanations(folder / PAGE_NAME, explained, errors)


def _class_folders_around(out: Path, classes: Sequence[str]) -> Path | None:
    """The folder at or above `out` that has a folder for most of these classes."""
    for folder in (out.resolve(), *out.resolve().parents):
        with suppress(UserError):  # it is not there yet, or not ours to read
            names = {class_name(Path(inner).name) for inner in contents(folder)[0]}
            if 2 * len(names.intersection(classes)) > len(classes):
                return folder
    return None


class _Mapped(NamedTuple):
    name: str
    photo: Image.Image
    box: Box  # the part of it that the model sees
    result: Explained


def _open(preprocessing: Preprocessing, source: Any) -> tuple[np.ndarray, Image.Image] | str:
    """The network's input and the photo to draw on, or why there are none."""
    try:
        return preprocessing.load(source), shrunk(preprocessing.decode(source), FILE_SIDE)
    except UserError as error:
        return cause_of(error)


def _answer(
    classifier: Classifier, picture: np.ndarray, path: str | None, chosen: int | None
) -> tuple[Prediction, int, float | None]:
    """The prediction, the output to map, and that output's probability if it has one."""
    scores = classifier.scorer.score(picture[None])
    (answer,) = predictions(
        Batch([path], [None], scores), classifier.postprocessor(), classifier.classes, TOP
    )
    if answer.values:
        return answer, chosen or 0, None
    probabilities = classifier.task.read(scores.logits)["probabilities"][0]
    leading = classifier.classes.index(answer.labels[0]) if answer.labels else answer.index
    index = next(one for one in (chosen, leading, int(probabilities.argmax())) if one is not None)
    return answer, index, float(probabilities[index])


def _draw(mapped: _Mapped) -> tuple[Explained, Explanation]:
    """Write the picture's file, and make its card for the page."""
    result, answer = mapped.result, mapped.result.prediction
    drawn = overlay(mapped.photo, result.map, mapped.box)
    mark = PngInfo()
    mark.add_text(*MAP_MARK)
    with atomic(result.file) as file:
        drawn.save(file, "PNG", compress_level=1, pnginfo=mark, icc_profile=None)
    small = shrunk(mapped.photo, PAGE_SIDE), shrunk(drawn, PAGE_SIDE)
    likeliest = sorted((answer.probabilities or {}).items(), key=lambda pair: -pair[1])
    top = answer.top or likeliest[: max(TOP, len(answer.labels or ()))]
    amount = figure(answer.values[result.shown]) if answer.values else f"{result.probability:.1%}"
    return result, Explanation(mapped.name, *small, result.shown, amount, top, answer.unsure)


def _peak(heat: np.ndarray, box: Box, size: tuple[int, int]) -> tuple[float, float]:
    rows, columns = heat.shape
    row, column = divmod(int(heat.argmax()), columns)
    left, top, right, bottom = box
    x, y = left + (right - left) * (column + 0.5) / columns, top + (bottom - top) * (row + 0.5) / rows
    return round(x / size[0], 3), round(y / size[1], 3)


def _file_name(name: str, taken: dict[str, int]) -> str:
    """A name for the picture's map that no other picture of this call has, in any letter case.

    `taken` has the names given so far, each with the last number that was put after it.
    """
    stem = candidate = Path(name).stem[:60]
    while candidate.lower() in taken:
        taken[stem.lower()] += 1
        candidate = f"{stem}-{taken[stem.lower()]}"
    taken[candidate.lower()] = 1
    return f"{candidate}{MAP_SUFFIX}"
