"""Settings as users type them: options, `--set KEY=VALUE` and TOML files, merged into one flat mapping.

Every setting has a name of its own, so the tables of a file and the prefix of a key only group them.
"""

import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields
from itertools import permutations
from pathlib import Path
from typing import Any

import tomli_w

from resnetkit.support.errors import UserError, unknown
from resnetkit.support.files import write_text
from resnetkit.support.plain import plain
from resnetkit.support.progress import SILENT, Progress
from resnetkit.training.migration import from_format_1

FORMAT = 2
MAX_BYTES = 1_000_000
TABLES = ("recipe", "augmentation", "model")
DEPENDANTS = {"recipe": ("recipe", "augmentation"), "model": ("model",)}
CLASSES_FROM = (
    ("class_depth",),
    ("file_column", "label_column"),
)  # folders or a table: one displaces the other
OWN_MODULE = "module:"  # how a config names a model that exists only in the user's code

Typed = dict[str, Any]


def read_config(
    path: Path, progress: Progress = SILENT, on_migration: Callable[[], None] = lambda: None
) -> dict[str, Any]:
    """The tables of a TOML file, in today's format. `on_migration` is called if that drops settings."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise UserError(f"{path} is too large for a file of settings: the limit is 1 MB.")
        text = content.decode("utf-8-sig")
        tables = tomllib.loads(text)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UserError(f"{path} is not valid TOML: {error}.{_quoted_line(text, error)}") from error
    version = tables.pop("format", FORMAT)
    if version == 1:
        tables, dropped = from_format_1(tables)
        if dropped:
            progress.note(f"{path} is for an earlier finetune recipe. Not used: {', '.join(dropped)}.")
            on_migration()
    elif version != FORMAT:
        raise UserError(f"{path} has format = {version!r}, and this resnetkit reads formats 1 to {FORMAT}.")
    return tables


def _quoted_line(text: str, error: Exception) -> str:
    """The line that the parser names, spelled so that a curly quote or a no-break space shows."""
    found = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(found[1]) - 1] if found else ""
    return f"\nThat line is: {line.strip()[:80]!a}" if line else ""


def write_config(path: Path, tables: Mapping[str, Any]) -> None:
    try:
        write_text(path, tomli_w.dumps({"format": FORMAT, **plain(tables)}))
    except (TypeError, UnicodeEncodeError) as error:
        raise UserError(f"A setting cannot be stored as text: {error}.") from error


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


def flatten(pairs: Iterable[tuple[str, Any]]) -> Typed:
    """Settings by their bare names. None stands for "not given", and two values for one name are refused."""
    typed: Typed = {}
    for key, value in _leaves(pairs):
        if typed.setdefault(key, value) != value:
            raise UserError(f"{key} is given twice, as {typed[key]!r} and as {value!r}.")
    return typed


def _leaves(pairs: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    for key, value in pairs:
        if isinstance(value, Mapping):
            yield from _leaves((f"{key}.{inner}", item) for inner, item in value.items())
        elif value is not None:
            *tables, name = key.replace("-", "_").split(".")
            for table in tables:
                if table not in TABLES:
                    raise unknown("group of settings", table, TABLES)
            if plain(value) is None:
                raise UserError(f"Wrong setting {name} = {value}: it must be finite.")
            yield (tables[-1] if tables and name == "name" else name), plain(value)


def over_config(typed: Typed, path: Path, progress: Progress = SILENT) -> Typed:
    """`typed` laid over a file. Naming another recipe or model sets the file's tables for it aside."""
    tables = read_config(path, progress)
    if not (stored := flatten(tables.items())):
        progress.note(f"{path} holds no settings.")
    for choice, dependants in DEPENDANTS.items():
        if choice in typed and stored.get(choice, typed[choice]) != typed[choice]:
            progress.note(f"The settings of the {choice} {stored[choice]} in {path} are not used.")
            tables = {key: value for key, value in tables.items() if key not in dependants}
    return laid_over(flatten(tables.items()), typed)


def laid_over(stored: Typed, typed: Typed) -> Typed:
    """`typed` over a run's settings. A GPU's or the kernels' own precision does not follow it elsewhere."""
    before, after = (str(settings.get("device", "")).partition(":")[0] for settings in (stored, typed))
    moves, precision = after not in ("", before), stored.get("precision")
    leaves_gpu = before == "cuda" and moves and precision != "float32"
    if leaves_gpu or (precision == "int16" and (moves or typed.get("accelerate") is False)):
        stored = {key: value for key, value in stored.items() if key != "precision"}
    for one, other in permutations(CLASSES_FROM):
        if any(map(typed.get, one)):
            stored = {key: value for key, value in stored.items() if key not in other}
    return stored | typed


def names_in(*kinds: type) -> list[str]:
    """The settings that these dataclasses hold."""
    return [
        field.name for kind in kinds for field in fields(kind) if field.name not in ("name", "augmentation")
    ]


def pick(typed: Typed, kind: type) -> Typed:
    """Those of the settings that belong to the dataclass `kind`."""
    return {key: typed[key] for key in names_in(kind) if key in typed}
