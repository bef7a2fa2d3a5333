"""What a user can say about how DATA is to be read. Light enough to import before anything else."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from resnetkit.support.errors import UserError

Column = str | int  # a heading, or a place counted from 1


@dataclass(frozen=True)
class DataOptions:
    """Each is left to the evidence if it is None, empty or 0."""

    file_column: Column | None = None
    label_column: Column | None = None
    class_depth: int | None = None

    def __post_init__(self) -> None:
        for name in ("file_column", "label_column"):
            if not isinstance(column := getattr(self, name), Column | None):
                raise UserError(f"{name} is one column's heading or number, not {column!r}.")
        if not isinstance(self.class_depth, int | None) or (self.class_depth or 0) < 0:
            raise UserError(f"class_depth is a whole number from 1, not {self.class_depth!r}.")
        if self.class_depth and self.names_columns:
            raise UserError(
                "--class-depth takes the classes from folders, so no column can be named with it."
            )

    @classmethod
    def among(cls, settings: Mapping[str, Any]) -> DataOptions:
        return cls(*(settings.get(field.name) for field in fields(cls)))

    @property
    def names_columns(self) -> bool:
        return bool(self.file_column or self.label_column)

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value}

    def refuse(self, source: object, *but: str) -> None:
        """Refuse the options that would do nothing for `source`: all `but` some."""
        for name in self.given():
            if name not in but:
                needs = "class folders" if name == "class_depth" else "a table"
                raise UserError(f"--{name.replace('_', '-')} is for {needs}, so it does not fit {source}.")


NO_OPTIONS = DataOptions()
