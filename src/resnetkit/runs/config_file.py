"""Reading and writing config.toml, and bringing an earlier format up to date."""

import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from resnetkit.support.errors import UserError
from resnetkit.support.files import write_text
from resnetkit.support.plain import plain
from resnetkit.support.progress import SILENT, Progress

FORMAT = 2
MAX_BYTES = 1_000_000

# In format 1, `finetune` had these settings too. Those that are not kept have new meanings or defaults.
GONE = ("good_enough", "trust_last_stage", "layer_lr", "stages", "mirrored_images", "check_mirror")
KEPT = {
    "recipe": (
        "name",
        "unfreeze",
        "size",
        "balance",
        "holdout",
        "holdout_limit",
        "calibrate",
        "mirror_view",
        "view_shift",
    ),
    "augmentation": ("flip",),
    "model": ("name", "stochastic_depth"),
}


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
    except tomllib.TOMLDecodeError as error:
        line = text.split("\n")[error.lineno - 1].strip()[:80]  # As ASCII, so that a curly quote shows.
        raise UserError(f"{path} is not valid TOML: {error}.\nThat line is: {line!a}") from error
    except RecursionError as error:
        raise UserError(f"{path} is nested too deeply for a file of settings.") from error
    version = tables.pop("format", FORMAT)
    if version == 1:
        tables, dropped = from_format_1(tables)
        if dropped:
            progress.note(f"{path} is for an earlier finetune recipe. Not used: {', '.join(dropped)}.")
            on_migration()
    elif version != FORMAT:
        raise UserError(f"{path} has format = {version!r}, and this resnetkit reads formats 1 to {FORMAT}.")
    return tables


def write_config(path: Path, tables: Mapping[str, Any]) -> None:
    try:
        write_text(path, tomli_w.dumps({"format": FORMAT, **plain(tables)}))
    except (TypeError, UnicodeEncodeError) as error:
        raise UserError(f"A setting cannot be stored as text: {error}.") from error


def from_format_1(tables: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The tables for today's recipes, and the names of the settings that were dropped."""
    dropped = [key for key in tables if key in GONE]  # A run that was stopped at once has no tables yet.
    result = {key: value for key, value in tables.items() if key not in GONE}
    recipe, model = tables.get("recipe"), tables["model"] if isinstance(tables.get("model"), dict) else {}
    if not isinstance(recipe, dict):
        return result, dropped
    if "checkpoint_seconds" in tables:  # It is a run's own file, and every run had single labels and colour.
        facts = {"task": "single-label"} | ({"in_channels": 3} if len(model) > 1 else {})
        result |= {**facts, "from_data": {"data": tables.get("data", ""), **facts}}
    if recipe.get("name") != "finetune":
        return result, dropped
    for name, kept in KEPT.items():
        if isinstance(table := tables.get(name), dict):
            dropped += [key for key in table if key not in kept]
            result[name] = {key: value for key, value in table.items() if key in kept}
    if model.get("head_width") == 0:  # That asked for a standard network.
        result["model"]["head_covariance"] = 0
    return result, dropped
