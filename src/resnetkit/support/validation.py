"""Typed values from what a user or a file gave, with pydantic's findings as plain errors."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from resnetkit.support.errors import UserError, unknown

T = TypeVar("T")

STRICT_KEYS = ConfigDict(extra="forbid")


def validated(kind: type[T], values: Mapping[str, Any], noun: str = "setting") -> T:
    """The dataclass `kind` made from `values`, each converted to its field's type."""
    names = [field.name for field in fields(kind)]  # type: ignore[arg-type]
    for key in values:
        if key not in names:
            raise unknown(noun, key, names)
    try:
        return TypeAdapter(kind).validate_python(dict(values))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(part for part in first["loc"] if isinstance(part, str))
        value = "" if first["type"] == "missing" else f" = {first['input']!r}"
        raise UserError(f"Wrong {noun} {where}{value}: {first['msg']}.") from error
