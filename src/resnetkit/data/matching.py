"""Which of a model's classes each class of a data set is. Where names do not settle it, the user is told."""

from collections import Counter
from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

from resnetkit.data.sources.listing import class_name, corrected
from resnetkit.data.sources.walking import natural
from resnetkit.support.errors import UserError
from resnetkit.support.text import some

IMAGENET_CLASSES = 1000


class Matching(NamedTuple):
    places: list[int]  # of each of the data's classes among the model's, or -1
    note: str | None = None


def numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def match(
    ours: Sequence[str], classes: Sequence[str], *, by_number: bool, in_folders: bool, is_foreign: bool
) -> Matching:
    """`ours` are the data's classes: `by_number` if it has no names, and `in_folders` if it has one for each.

    The numbers of a model that `is_foreign` were given at its import, and are no names.
    """
    classes = [class_name(name) for name in classes]
    repeats = Counter(classes)
    if ambiguous := [name for name in ours if repeats[name] > 1]:
        raise UserError(f"The model has several classes called {some(ambiguous)}.")
    place = _imagenet_aliases(classes) | {name: index for index, name in enumerate(corrected(classes))}
    places = [place.get(name, -1) for name in corrected(ours)]
    unknown = max(places, default=0) < 0
    if by_number and unknown and all(name.isdecimal() and int(name) < len(classes) for name in ours):
        pairs = [f"{name} is {classes[int(name)]}" for name in ours]
        note = f"The data's classes have only numbers, which are taken in the model's order: {some(pairs)}."
        return Matching([int(name) for name in ours], note)
    in_doubt = unknown or (is_foreign and (in_folders or min(places) < 0))
    if tuple(classes) != numbered(len(ours)) or not in_doubt:
        return Matching(places)

    states_no_order = list(ours) == sorted(ours, key=natural)
    as_text = states_no_order and (in_folders or not all(name.isdecimal() for name in ours))
    order = sorted(ours) if as_text else list(ours)
    if order == classes:
        return Matching(places)
    how = "sorted as text, as ImageFolder does" if as_text else "in the data's order"
    pairs = [f"{number} is {name}" for number, name in enumerate(order)]
    advice = " If that is wrong, import it with --classes." if is_foreign else ""
    place = {name: number for number, name in enumerate(order)}
    note = f"The model's classes have only numbers, so their order is a guess ({how}): {some(pairs)}.{advice}"
    return Matching([place[name] for name in ours], note)


def match_numbers(ours: Sequence[str], outputs: Sequence[str]) -> Matching:
    """For regression: by name, or else in order if the data has as many numbers and none of their names."""
    if set(outputs) <= set(ours):
        return Matching([outputs.index(name) if name in outputs else -1 for name in ours])
    if len(ours) != len(outputs) or set(ours) & set(outputs):
        raise UserError(
            f"The model estimates {some(list(outputs))}, and the data has {some(list(ours))}. "
            "Name the columns with --label-column."
        )
    pairs = [f"{name} is {output}" for name, output in zip(ours, outputs, strict=True)]
    return Matching(
        list(range(len(ours))), f"The data's numbers are taken in the model's order: {some(pairs)}."
    )


def _imagenet_aliases(classes: list[str]) -> dict[str, int]:
    """For a model of ImageNet's classes: their WordNet ids, and each synonym that only one of them has."""
    if len(classes) != IMAGENET_CLASSES or not (classes[0] == "0" or classes[0].startswith("tench")):
        return {}
    synonyms = [(word, index) for index, name in enumerate(classes) for word in set(name.split(", "))]
    repeats = Counter(word for word, _ in synonyms)
    ids = {name: index for index, name in enumerate(_wordnet_ids())}
    return ids | {word: index for word, index in synonyms if repeats[word] == 1}


def _wordnet_ids() -> list[str]:
    """Of ILSVRC 2012 (Olga Russakovsky, Jia Deng and others), in the order of every published model."""
    return files(__package__).joinpath("imagenet_ids.txt").read_text("ascii").split()
