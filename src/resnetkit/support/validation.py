"""Typed values from what a user or a file gave, with pydantic's findings as plain errors."""

from collections.abc import Mapping
from dataclasses import fields, make_dataclass
from typing import Any, get_args, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from resnetkit.support.errors import UserError, unknown

STRICT_KEYS = ConfigDict(extra="forbid")


def validated[T](kind: type[T], values: Mapping[str, Any], noun: str = "setting") -> T:
    """The dataclass `kind` made from `values`, converted to its fields' types. A list may be one number."""
    names = [field.name for field in fields(kind)]  # type: ignore[arg-type]
    for key in values:
        if key not in names:
            raise unknown(noun, key, names)
    lists = {name for name, hint in get_type_hints(kind).items() if ... in get_args(hint)}
    of_one = {key: [values[key]] for key in lists & values.keys() if isinstance(values[key], int | float)}
    try:
        return TypeAdapter(kind).validate_python({**values, **of_one})
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(part for part in first["loc"] if isinstance(part, str))
        value = "" if first["type"] == "missing" else f" = {first['input']!r}"
        raise UserError(f"Wrong {noun} {where}{value}: {first['msg']}.") from error


def check_fields(kind: type, values: Mapping[str, Any], noun: str = "setting") -> None:
    """Refuse a value that its field of the dataclass `kind` cannot hold, whatever the others will be."""
    hints = get_type_hints(kind, include_extras=True)
    validated(make_dataclass(kind.__name__, [(key, hints[key]) for key in values]), values, noun)
