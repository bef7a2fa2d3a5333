"""What every source gives: pictures that are not decoded yet, with their labels and splits."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from resnetkit.data.images.collections import Images
from resnetkit.data.sources.cells import Label
from resnetkit.support.text import some

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(3)
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval", "evaluation"), VALIDATION),
    **dict.fromkeys(("test", "testing", "holdout"), TEST),
}


@dataclass(frozen=True)
class Listing:
    """Only the first three fields are needed. `targets.py` reads the labels, and leaves out missing ones."""

    name: str
    images: Images
    labels: Sequence[Label] | np.ndarray  # An array is a matrix, with a row of numbers for each picture.
    split_ids: Sequence[int | None] = ()  # Each picture's place in SPLITS, if the source has splits.
    groups: Sequence[str] = ()  # Pictures with the same text here stay in one split.
    classes: Sequence[str] = ()  # In the source's own order, if it states one.
    headings: Sequence[str] = ()  # Of the columns that the labels come from.
    are_names: bool = False  # The labels name classes whatever they look like, as folders do.
    numbered: bool = False  # The labels were stored as numbers, without names, and -1 is none.
    lines: Sequence[int] = ()  # Where a table names each picture.
    notes: Sequence[str] = ()
    understood: str = ""  # How the labels were found, where a source leaves room for doubt.

    def renamed(self, old: Sequence[str], new: Sequence[str]) -> Listing:
        """With other names for the classes, in this order."""
        names: dict[object, str] = dict(zip(old, new, strict=True))
        labels = [names.get(label, label) for label in self.labels]
        return replace(self, labels=labels, classes=new, numbered=False, are_names=True)

    def spelt_right(self) -> Listing:
        right = corrected(self.classes)
        return self if right == tuple(self.classes) else self.renamed(self.classes, right)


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


def look_alike_notes(classes: Sequence[str]) -> list[str]:
    """`Cat` beside `cat` is usually a slip. But `A` and `a` may be two letters, so they stay apart."""
    spellings = defaultdict(list)
    for name in dict.fromkeys(classes):
        spellings[loose_name(name)].append(f'"{name}"')
    alike = [" and ".join(names) for names in spellings.values() if len(names) > 1]
    advice = "They count as different classes; if they are one, spell them alike."
    return [f"Labels differ only in letter case or spaces: {some(alike)}. {advice}"] if alike else []
