"""The error for a mistake that the user can mend, and wording shared by such errors."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class UserError(Exception):
    """Bad input or a missing resource. The command prints the message alone, without a traceback."""


def unknown(kind: str, name: str, valid: Iterable[str]) -> UserError:
    """The error for a name that is not among `valid`, with the nearest ones or else all of them."""
    choices = list(valid)
    nearest = difflib.get_close_matches(name, choices)
    hint = f"Did you mean {' or '.join(nearest)}?" if nearest else f"Choose from: {', '.join(choices)}."
    return UserError(f"Unknown {kind} {name!r}. {hint}")


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f'{purpose} needs the {extra} extra. In the resnetkit folder, run: pip install ".[{extra}]"'
        ) from error
