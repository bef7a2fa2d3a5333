"""What the text of a label may hold: a number, a list, several tags, or a mark for a missing value."""

import ast
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Literal

# One picture's label: a cell's text, the items of a list or of several columns, or the tags that it has.
type Label = str | tuple[str, ...] | frozenset[str]

NUMBER = re.compile(r"([-+]?\d+)(?:[.,]0*|([.,]\d+(?:[eE][-+]?\d+)?))?")
# An amount as spreadsheets show it: a sign before or after it, a currency or percent, and grouped digits.
AMOUNT = re.compile(r"([-+(]?)[$€£¥₹]?(-?)([.,]?\d[\d.,]*(?:[eE][-+]?\d+)?)[$€£¥₹%]?([-)]?)")
THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
SWAP_MARKS = str.maketrans(",.", ".,")
MISSING = {"na", "n/a", "nan", "<na>", "null", "none", "?", "-", "."}  # Among names, `NA` may be a place.
NO_LABEL = "#N/A"  # This is missing in any column, even one in which an empty cell means no tags.
SPREADSHEET_ERROR = re.compile(r"#(N/A|NV|[A-Z/0]+[!?])")
TRUTHS = {"true": True, "yes": True, "false": False, "no": False, "": False}
SEPARATORS = "|;, "  # The earlier ones are less likely to be part of a name.


def numbers(cells: Iterable[str]) -> dict[str, float]:
    """The values of those cells of a column that hold a number. Together they show what a comma means."""
    parts = {cell: found.groups() for cell in cells if (found := AMOUNT.fullmatch(_plain_digits(cell)))}
    texts = [digits for _, _, digits, _ in parts.values()]
    has_decimal_comma = any(map(_has_decimal_comma, texts))
    values = {}
    for cell, (before, sign, digits, after) in parts.items():
        if has_decimal_comma and THOUSANDS.fullmatch(digits.translate(SWAP_MARKS)):
            digits = digits.replace(".", "")
        digits = digits.replace(",", "" if THOUSANDS.fullmatch(digits) and not has_decimal_comma else ".")
        with suppress(ValueError):
            if math.isfinite(value := float(digits)) and (before == "(") == (after == ")"):
                values[cell] = -value if before == "-" or sign or after else value
    return values


def doubtful_comma(cells: Iterable[str]) -> str | None:
    """A cell such as `1,250`, if no other shows whether commas mark thousands or decimals."""
    digits = {cell: found[3] for cell in cells if (found := AMOUNT.fullmatch(_plain_digits(cell)))}
    with_commas = [cell for cell in digits if "," in digits[cell]]
    settled = any("." in text or text.count(",") > 1 for text in digits.values())
    looks_grouped = all(THOUSANDS.fullmatch(digits[cell]) for cell in with_commas)
    return min(with_commas, default=None) if looks_grouped and not settled else None


def _has_decimal_comma(digits: str) -> bool:
    """Whether these can only be written as in `0,25` or `1.250.000`."""
    if digits.count(".") > 1:
        return THOUSANDS.fullmatch(digits.translate(SWAP_MARKS)) is not None
    return digits.count(",") == 1 and not THOUSANDS.fullmatch(digits)


def _plain_digits(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    return re.sub(r"(?<=\d)[ '](?=\d{3}(?!\d))| (?!\d)|(?<!\d) ", "", text)


@lru_cache(maxsize=64)
def truth(cell: str) -> bool | None:
    """What a cell in a column of 0 and 1 says, or None if it holds something else."""
    value = numbers([cell]).get(cell)
    return value == 1 if value in (-1, 0, 1) else TRUTHS.get(cell.lower())


def is_missing(text: str) -> bool:
    return text.lower() in MISSING or SPREADSHEET_ERROR.fullmatch(text) is not None


def cleaned(labels: Sequence[str]) -> list[str]:
    """Missing labels become empty. Among numbers `NA` is missing too, and `1.0` is `1`."""
    meant = {text: "" if SPREADSHEET_ERROR.fullmatch(text) else text for text in set(labels)}
    numbers = {text: NUMBER.fullmatch(text) for text in meant if text and not is_missing(text)}
    if numbers and all(numbers.values()):
        meant = {text: n[1] + (n[2] or "") if (n := numbers.get(text)) else "" for text in meant}
    return [meant[text] for text in labels]


def as_list(text: str) -> tuple[str, ...] | None:
    """The items of a list as JSON or pandas writes it, or None if the cell holds no list."""
    if text.startswith("[") and text.endswith("]"):
        items = text[1:-1].split()
        if "," not in text and len(numbers(items)) == len(set(items)):  # NumPy prints no commas.
            return tuple(items)
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            # Without commas, Python would join the neighbouring strings.
            return tuple(str(item).strip() for item in ast.literal_eval(text.replace("' '", "', '")))
    return None


def tags_of(text: str, separator: str | None) -> frozenset[str]:
    return frozenset(map(str.strip, text.split(separator) if separator else [text])) - {""}


def tag_evidence(cells: Collection[str], separator: str) -> Literal["tags", "names", "either"]:
    """Whether `separator` parts these different cells into tags.

    Tags recur in other combinations, and alone. The parts of a name such as `tabby, tabby cat` do not.
    """
    if not any(separator in cell for cell in cells):
        return "names"
    sets = {tags_of(cell, separator) for cell in cells}
    combined = [tags for tags in sets if len(tags) > 1]
    uses = Counter(tag for tags in sets for tag in tags)
    parts = [tag for tags in combined for tag in tags]
    recurring = sum(uses[tag] > 1 for tag in parts) / max(len(parts), 1)
    some_alone = any(frozenset([tag]) in sets for tag in parts)
    if separator != " ":
        if recurring > 1 / 2 and len(set(map(len, sets))) > 1:
            return "tags"
        return "either" if recurring > 1 / 2 or (some_alone and recurring >= 1 / 3) else "names"
    # The words of names recur too, as in `ace of spades`, so spaces need more combinations than words.
    if recurring <= 1 / 2 or len(sets) <= len(uses):
        return "names"
    lengths_vary = len(set(map(len, combined))) > 1
    if some_alone or (lengths_vary and len(sets) > 2 * len(uses)):
        return "tags"
    return "either" if lengths_vary else "names"
