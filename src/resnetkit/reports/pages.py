"""Templates to pages. Every value is escaped, so a user's text stays text."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from resnetkit.reports.pictures import picture_uri
from resnetkit.support.text import counted, duration, printable


def render(template: str, **values: Any) -> str:
    """One page that needs no other file, no network and no script."""
    return _environment().get_template(template).render(**values)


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


def _shown(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("resnetkit.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=percent,
        listed=listed,
        setting=setting,
        counted=counted,
        duration=duration,
        uri=picture_uri,
        number="{:,}".format,
    )
    return environment
