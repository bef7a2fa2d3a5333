"""Templates to pages. Every value is escaped, so a user's text stays text."""

import math
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from resnetkit.reports.pictures import picture_uri
from resnetkit.support.text import counted, duration, printable, without_folders
from resnetkit.tasks.wording import figure, price_of_recall, words


def render(template: str, private: Sequence[str] = (), /, **values: Any) -> str:
    """One page that needs no other file, no network and no script.

    A page may be sent on, so it names no folder that one of the `private` paths lies in.
    """
    return _environment(private).get_template(template).render(**values)


def common_path(names: Iterable[str]) -> str:
    """One `private` path for many files: it lies in the deepest folder that holds the absolute ones."""
    folders = {os.path.dirname(name) for name in names}  # noqa: PTH120 (there can be millions)
    with suppress(ValueError):  # There are none, or they are on several drives.
        return str(Path(os.path.commonpath([one for one in folders if Path(one).is_absolute()]), "*"))
    return ""


def percent(share: float | None, digits: int = 1) -> str:
    return "n/a" if share is None or math.isnan(share) else f"{share:.{digits}%}"


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def setting(value: Any) -> str:
    """A setting's value in brief: four significant digits, and the start of a long list."""
    if isinstance(value, list | tuple):
        rest = [f"and {len(value) - 8:,} more"] if len(value) > 8 else []
        return ", ".join([*map(setting, value[:8]), *rest]) or "none"
    if isinstance(value, bool) or value is None:
        return str(value).lower()
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _shown(value: Any, private: Sequence[str]) -> Any:
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    return printable(without_folders(value, private) if os.sep in value else value)


def _environment(private: Sequence[str]) -> Environment:
    environment = Environment(
        loader=PackageLoader("resnetkit.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: _shown(value, private),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=percent,
        listed=listed,
        setting=setting,
        counted=counted,
        figure=figure,
        words=words,
        price_of_recall=price_of_recall,
        duration=duration,
        uri=picture_uri,
        number="{:,}".format,
    )
    return environment
