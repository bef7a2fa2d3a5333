"""`resnet explain`: class activation maps drawn over upright photos."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from resnetkit.api.loading import Model, load
from resnetkit.data import decode
from resnetkit.inference.classifier import Classifier
from resnetkit.inference.explanation import activation_maps
from resnetkit.inference.prediction import Prediction, sources_of
from resnetkit.reports.explanations import Explanation, explanation_page
from resnetkit.reports.pictures import overlay, shrunk
from resnetkit.support.console import ConsoleProgress
from resnetkit.support.errors import UserError, unknown
from resnetkit.support.files import atomic, refuse_existing, write_text
from resnetkit.support.progress import Progress

PAGE_NAME = "index.html"
FILE_SIDE, PAGE_SIDE = 1024, 480  # pixels
ON_PAGE = 200  # pictures; every one gets its file
TOP = 3


@dataclass(frozen=True, eq=False)
class Explained:
    prediction: Prediction
    shown: str  # the class that the map is for
    probability: float  # of that class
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
    device: str = "auto",
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Explanations:
    """Write each picture's map for the predicted class, or for `label`, and a page that shows them all."""
    progress = progress or ConsoleProgress()
    folder = Path(out)
    for earlier in (folder / PAGE_NAME, *folder.glob("*.map.png")):
        refuse_existing(earlier, overwrite)
    classifier = load(model, device=device, progress=progress)
    chosen = None if label is None else class_index(classifier.classes, label)
    sources = sources_of(inputs)
    explained, errors, cards, taken = [], [], list[Explanation](), set[str]()
    with progress.task("Explaining", len(sources), "images") as advance:
        answers = classifier.stream(sources, top=len(classifier.classes))
        for place, (source, answer) in enumerate(zip(sources, answers, strict=True)):
            name = answer.path or str(place)
            if answer.error is not None:
                errors.append((name, answer.error))
            else:
                file = folder / _file_name(name, taken)
                result, card = _explain_one(classifier, source, answer, chosen, name, file)
                explained.append(result)
                cards += [card] if len(cards) < ON_PAGE else []
            advance(1)
    if not explained:
        raise UserError("No picture could be read." + "".join(f" {n}: {cause}" for n, cause in errors[:1]))
    part = f": the first {len(cards)} of {len(explained):,} pictures" if len(explained) > len(cards) else ""
    write_text(folder / PAGE_NAME, explanation_page(f"Where the model looked{part}", cards, errors))
    return Explanations(folder / PAGE_NAME, explained, errors)


def class_index(classes: Sequence[str], label: str | int) -> int:
    """A class by its name, by one of its comma-separated synonyms, or else by its number."""
    text = unicodedata.normalize("NFC", str(label))
    if isinstance(label, str):
        exact = [index for index, name in enumerate(classes) if name == text]
        loose = [index for index, name in enumerate(classes) if text.lower() in name.lower().split(", ")]
        if len(found := exact or loose) > 1:
            raise UserError(
                f"Several classes are called {text!r}. Give the number: {' or '.join(map(str, found))}."
            )
        if found:
            return found[0]
    if text.isdecimal() and int(text) < len(classes):
        return int(text)
    if len(classes) > 30 and "Choose from" in str(error := unknown("class", text, classes)):
        raise UserError(f"The model has no class {text!r} among its {len(classes):,}.") from error
    raise unknown("class", text, classes)


def _explain_one(
    classifier: Classifier, source: Any, answer: Prediction, chosen: int | None, name: str, file: Path
) -> tuple[Explained, Explanation]:
    index = answer.index if chosen is None else chosen
    assert index is not None
    heat = activation_maps(classifier, classifier.preprocessing.load(source)[None], [index])[0]
    photo = shrunk(decode(source, FILE_SIDE), FILE_SIDE)
    left, top, right, bottom = map(round, classifier.preprocessing.box(*photo.size))
    box = left, top, right, bottom
    drawn = overlay(photo, heat, box)
    with atomic(file) as partial:
        drawn.save(partial, "PNG", compress_level=3)
    shown, likeliest = classifier.classes[index], answer.top[:TOP]
    probability = next(p for label, p in answer.top if label == shown)
    brief = replace(answer, top=likeliest)
    card = Explanation(
        name, shrunk(photo, PAGE_SIDE), shrunk(drawn, PAGE_SIDE), shown, probability, likeliest, answer.unsure
    )
    return Explained(brief, shown, probability, file, heat, _peak(heat, box, photo)), card


def _peak(heat: np.ndarray, box: Sequence[float], photo: Image.Image) -> tuple[float, float]:
    rows, columns = heat.shape
    row, column = divmod(int(heat.argmax()), columns)
    left, top, right, bottom = box
    x, y = left + (right - left) * (column + 0.5) / columns, top + (bottom - top) * (row + 0.5) / rows
    return round(x / photo.width, 3), round(y / photo.height, 3)


def _file_name(name: str, taken: set[str]) -> str:
    """A name for the picture's map that no other picture of this call has, in any letter case."""
    stem, number = Path(name).stem[:60], 1
    candidate = f"{stem}.map.png"
    while candidate.lower() in taken:
        number += 1
        candidate = f"{stem}-{number}.map.png"
    taken.add(candidate.lower())
    return candidate
