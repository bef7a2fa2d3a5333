"""What a user can say about how DATA is to be read. Light enough to import before anything else."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal, get_args

from resnetkit.support.errors import UserError, unknown

Column = str | int  # A heading, or a place counted from 1.
Columns = Column | Sequence[Column]
TaskName = Literal["single-label", "multi-label", "regression"]
NOUNS = {  # For what a task's outputs stand for.
    "single-label": ("class", "classes"),
    "multi-label": ("label", "labels"),
    "regression": ("number", "numbers"),
}


@dataclass(frozen=True)
class DataOptions:
    """Each is left to the evidence if it is None, empty or 0."""

    file_column: Column | None = None
    label_column: Columns | None = None
    class_depth: int | None = None
    task: TaskName | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.file_column, Column | None):
            raise UserError(f"file_column is one column's heading or number, not {self.file_column!r}.")
        columns = self.label_columns
        if not all(isinstance(column, Column) for column in columns) or len(set(columns)) < len(columns):
            raise UserError(f"label_column gives each column's heading or number once, not {columns!r}.")
        # One spelling for each meaning, so that options from a command and from a file compare equal.
        object.__setattr__(self, "label_column", columns if len(columns) > 1 else next(iter(columns), None))
        if not isinstance(self.class_depth, int | None) or (self.class_depth or 0) < 0:
            raise UserError(f"class_depth is a whole number from 1, not {self.class_depth!r}.")
        if self.class_depth and self.names_columns:
            raise UserError(
                "--class-depth takes the classes from folders, so no column can be named with it."
            )
        if self.task and self.task not in get_args(TaskName):
            raise unknown("task", str(self.task), get_args(TaskName))

    @classmethod
    def among(cls, settings: Mapping[str, Any]) -> DataOptions:
        return cls(*(settings.get(field.name) for field in fields(cls)))

    @property
    def label_columns(self) -> tuple[Column, ...]:
        given: Any = self.label_column or ()
        return tuple(given) if isinstance(given, list | tuple) else (given,)

    @property
    def names_columns(self) -> bool:
        return bool(self.file_column or self.label_column)

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value}

    def refuse(self, source: object, *but: str) -> None:
        """Refuse the options that would do nothing for `source`: all `but` some. Any source has a task."""
        for name in self.given():
            if name not in (*but, "task"):
                needs = "class folders" if name == "class_depth" else "a table"
                raise UserError(f"--{name.replace('_', '-')} is for {needs}, so it does not fit {source}.")


NO_OPTIONS = DataOptions()
