"""The error for a mistake that the user can mend, and wording shared by such errors."""

import difflib
import importlib
import re
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from types import ModuleType

MOST_CHOICES = 20  # that a message lists


class UserError(Exception):
    """Bad input or a missing resource. The command prints the message alone, without a traceback."""


def first_line(error: BaseException) -> str:
    """As much of a library's error as a message of ours has room for."""
    return str(error).partition("\n")[0]


def unknown(kind: str, name: str, valid: Iterable[str], listing: str = "") -> UserError:
    """The error for a name that is not among `valid`, with the nearest ones or else all of them.

    `listing` says where to find them, if they are too many to show.
    """
    choices = list(dict.fromkeys(valid))
    spelled_out = [choice for choice in choices if name == _initials(choice) or choice == _initials(name)]
    if nearest := spelled_out or difflib.get_close_matches(name, choices):
        hint = f"Did you mean {' or '.join(nearest)}?"
    elif len(choices) <= MOST_CHOICES:
        hint = f"Choose from: {', '.join(choices)}."
    else:
        hint = f"It is like none of the {len(choices):,} that there are. {listing}".strip()
    return UserError(f"Unknown {kind} {name!r}. {hint}")


def similar_path(path: Path) -> Path | None:
    """What lies beside a missing path under nearly its name."""
    beside = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
    return next((path.parent / name for name in difflib.get_close_matches(path.name, beside, 1, 0.8)), None)


def no_model(source: str | PathLike[str]) -> UserError:
    nearest = similar_path(Path(source))
    hint = (
        f"Did you mean {nearest}?"
        if nearest
        else "Give a run folder, a model file, or a name such as resnet50."
    )
    return UserError(f"There is no model at {source}. {hint}")


def _initials(name: str) -> str | None:
    """`lr` for `learning_rate`. A single word has none."""
    return "".join(word[:1] for word in name.split("_")) if "_" in name else None


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"{purpose} needs the {extra} extra. Run: pip install {_packages_of(extra)}"
        ) from error


def _packages_of(extra: str) -> str:
    """By their bare names, which works however resnetkit was installed. A shell would act on a `>=`."""
    from importlib.metadata import requires

    lines = (line for line in requires("resnetkit") or () if f"extra == '{extra}'" in line)
    return " ".join(re.split(r"[^\w.-]", line)[0] for line in lines)


def nothing_read(errors: Sequence[tuple[str, str]]) -> UserError:
    """The error for inputs of which none is a picture. `errors` holds each one's name and the cause."""
    return UserError("No picture could be read." + "".join(f" {name}: {cause}" for name, cause in errors[:1]))
