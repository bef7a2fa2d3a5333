"""What the user asked for, through options, `--set KEY=VALUE` and a TOML file. It needs no PyTorch.

Every setting has a name of its own, so the tables of a file and the prefix of a key only group them.
"""

import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from itertools import permutations
from pathlib import Path
from typing import Any

from resnetkit.data.sources.archives import archive_around
from resnetkit.data.sources.named import NAMED
from resnetkit.runs.config_file import read_config
from resnetkit.support.errors import UserError, unknown
from resnetkit.support.plain import plain
from resnetkit.support.progress import SILENT, Progress

TABLES = ("recipe", "augmentation", "model")
TABLE_VALUED = ("recall", "class_weights", "from_data")  # These settings are tables themselves.
DEPENDANTS = {"recipe": ("recipe", "augmentation"), "model": ("model",)}
CLASSES_FROM = (("class_depth",), ("file_column", "label_column"))  # Naming one displaces the other.


@dataclass(frozen=True)
class Overrides:
    """Some settings by their bare names. `resolve` fills in the rest, and gives a `RunConfig`."""

    values: Mapping[str, Any]

    @classmethod
    def of(cls, *sources: Mapping[str, Any]) -> Overrides:
        values = flatten(pair for source in sources for pair in source.items())
        for key in ("data", "recipe", "model", "device"):
            if not isinstance(values.get(key, ""), str):
                raise UserError(f"Wrong setting {key} = {values[key]!r}: it must be text.")
        if isinstance(values.get("corrections"), str):
            values["corrections"] = [values["corrections"]]
        return cls(values)

    def text(self, key: str) -> str | None:
        """The data, recipe, model or device, if it was named."""
        return self.values.get(key)

    def fields_of(self, kind: type) -> dict[str, Any]:
        """Those that belong to the dataclass `kind`."""
        return {key: self.values[key] for key in names_in(kind) if key in self.values}

    def without(self, *keys: str) -> Overrides:
        return Overrides({key: value for key, value in self.values.items() if key not in keys})

    def over(self, stored: Overrides) -> Overrides:
        """These over a run's settings. A GPU's or the kernels' own precision does not follow it elsewhere."""
        before, after = ((one.text("device") or "").partition(":")[0] for one in (stored, self))
        moves, precision = after not in ("", before), stored.values.get("precision")
        leaves_gpu = before == "cuda" and moves and precision != "float32"
        if leaves_gpu or (precision == "int16" and (moves or self.values.get("accelerate") is False)):
            stored = stored.without("precision")
        for one, other in permutations(CLASSES_FROM):
            if any(map(self.values.get, one)):
                stored = stored.without(*other)
        return Overrides({**stored.values, **self.values})

    def over_file(self, path: Path, progress: Progress = SILENT) -> Overrides:
        """These over a file. Naming another recipe or model sets the file's tables for it aside."""
        tables = read_config(path, progress)
        if not (stored := Overrides.of(tables)).values:
            progress.note(f"{path} holds no settings.")
        for choice, dependants in DEPENDANTS.items():
            if self.text(choice) and stored.text(choice) not in (None, self.text(choice)):
                progress.note(f"The settings of the {choice} {stored.text(choice)} in {path} are not used.")
                tables = {key: value for key, value in tables.items() if key not in dependants}
        stored = Overrides.of(tables)
        chosen = stored.values.get("from_data", {})
        data = self.over(stored).located().text("data")
        if isinstance(chosen, dict) and not (data and data == chosen.get("data")):
            # An edited value is the user's own, and stays.
            stale = [
                key for key, value in chosen.items() if key != "data" and stored.values.get(key) == value
            ]
            stored = stored.without("from_data", *stale)
            if stale:
                progress.note(f"These settings of {path} are chosen again for this data: {', '.join(stale)}.")
        return self.over(stored)

    def located(self) -> Overrides:
        """With absolute paths, so that the run can resume from any folder."""
        values = dict(self.values)
        for key in ("data", "model"):
            path = Path(values.get(key, "")).expanduser()
            if values.get(key) and values[key] not in NAMED and (path.exists() or archive_around(path)):
                values[key] = os.path.abspath(path)  # noqa: PTH100 (Links keep their names.)
        if isinstance(tables := values.get("corrections"), list):
            values["corrections"] = [str(Path(str(table)).expanduser().absolute()) for table in tables]
        return Overrides(values)


def names_in(*kinds: type) -> list[str]:
    """The settings that these dataclasses hold."""
    return [field.name for kind in kinds for field in fields(kind) if field.name not in ("name", *TABLES)]


def parse_assignments(assignments: Iterable[str]) -> list[tuple[str, Any]]:
    """`KEY=VALUE` texts as pairs. A value is TOML, a list without its brackets, or else plain text."""
    pairs = []
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise UserError(f"--set takes KEY=VALUE, such as weight_decay=0.001, not {assignment!r}.")
        pairs.append((key, _value_of(text)))
    return pairs


def _value_of(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for source in (text, f"[{text}]"):
        with suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(f"value = {source}")["value"]
    return text


def flatten(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Settings by their bare names. None stands for "not given", and two values for one name are refused."""
    values: dict[str, Any] = {}
    for key, value in _leaves(pairs):
        if values.setdefault(key, value) != value:
            raise UserError(f"{key} is given twice, as {values[key]!r} and as {value!r}.")
    return values


def _leaves(pairs: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    for key, value in pairs:
        if isinstance(value, Mapping) and key not in TABLE_VALUED:
            yield from _leaves((f"{key}.{inner}", item) for inner, item in value.items())
        elif value is not None:
            *tables, name = key.replace("-", "_").split(".")
            for table in tables:
                if table not in TABLES:
                    raise unknown("group of settings", table, TABLES)
            if plain(value) is None:
                raise UserError(f"Wrong setting {name} = {value}: it must be finite.")
            yield (tables[-1] if tables and name == "name" else name), plain(value)
