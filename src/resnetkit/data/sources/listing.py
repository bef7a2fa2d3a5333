"""What every source gives: pictures that are not decoded yet, with their labels and splits."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from resnetkit.data.images.collections import Images
from resnetkit.data.sources.walking import natural
from resnetkit.support.errors import UserError
from resnetkit.support.text import counted, some

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(3)
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval", "evaluation"), VALIDATION),
    **dict.fromkeys(("test", "testing", "holdout"), TEST),
}


@dataclass(frozen=True)
class Listing:
    """All fields but the last are those of `Dataset`."""

    name: str
    images: Images
    classes: tuple[str, ...]
    labels: np.ndarray
    split_ids: np.ndarray
    has_splits: bool
    numbered: bool = False
    groups: Sequence[str] = ()
    notes: tuple[str, ...] = ()
    understood: str = ""  # how the labels were found, where a source leaves room for doubt


def words(name: str) -> list[str]:
    """The words of `TrainImages`, `train_images2` or `trainimages`, in lower case."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z]|(?:set|data|images)(?![a-z]))", " ", name)
    return re.findall(r"[^\W\d_]+", parted.lower())


def split_of(name: str) -> int | None:
    """The split that a name such as `Valid`, `x_test` or `train-00001` stands for."""
    split_ids = {SPLIT_WORDS[word] for word in words(name) if word in SPLIT_WORDS}
    return split_ids.pop() if len(split_ids) == 1 else None


def class_name(text: str) -> str:
    """As typed, but with accents in one of their two forms."""
    return unicodedata.normalize("NFC", text)


def corrected(classes: Sequence[str]) -> tuple[str, ...]:
    """CIFAR-100 on the Hub spells its crabs `cra`, and so does whatever was made from it."""
    is_misspelt = {"couch", "cra", "crocodile"} <= set(classes) and "crab" not in classes
    return tuple("crab" if is_misspelt and name == "cra" else name for name in classes)


def loose_name(text: str) -> str:
    """What is left of a name without its letter case, its spaces and what cannot be seen."""
    return "".join(filter(str.isprintable, class_name(text).casefold())).replace(" ", "")


def unlabelled_note(names: list[str]) -> list[str]:
    return [f"Left out {counted(len(names), 'picture')} without a label: {some(names)}."] if names else []


def _look_alike_notes(classes: Sequence[str]) -> list[str]:
    """`Cat` beside `cat` is usually a slip. But `A` and `a` may be two letters, so they stay apart."""
    spellings = defaultdict(list)
    for name in dict.fromkeys(classes):
        spellings[loose_name(name)].append(f'"{name}"')
    alike = [" and ".join(names) for names in spellings.values() if len(names) > 1]
    advice = "They count as different classes; if they are one, spell them alike."
    return [f"Labels differ only in letter case or spaces: {some(alike)}. {advice}"] if alike else []


def make_listing(
    name: str,
    images: Images,
    labels: np.ndarray | Sequence[str],
    split_ids: np.ndarray | Sequence[int] | None,
    classes: Sequence[str] | None = None,
    groups: Sequence[str] = (),
    notes: Sequence[str] = (),
) -> Listing:
    """`labels` are class names, or an array of numbers: places in `classes`, if those are known."""
    if not len(images):
        raise UserError(f"{name} holds no labelled pictures.")
    numbered = isinstance(labels, np.ndarray) and classes is None
    if not isinstance(labels, np.ndarray):
        names = {text: class_name(text) for text in set(labels)}
        classes = sorted(set(names.values()), key=natural)
        place = {text: index for index, text in enumerate(classes)}
        labels = np.array([place[names[text]] for text in labels])
    elif classes is None:
        numbers, labels = np.unique(labels, return_inverse=True)
        classes = [str(number) for number in numbers]
    elif labels.min() < 0 or labels.max() >= len(classes):
        raise UserError(
            f"{name} names {len(classes)} classes, but has labels from {labels.min()} to {labels.max()}."
        )
    return Listing(
        name=name,
        images=images,
        classes=tuple(map(class_name, classes)),
        labels=labels.astype(np.int64),
        split_ids=np.zeros(len(images), np.int8) if split_ids is None else np.asarray(split_ids, np.int8),
        has_splits=split_ids is not None,
        numbered=numbered,
        groups=groups,
        notes=(*notes, *_look_alike_notes(classes)),
    )
