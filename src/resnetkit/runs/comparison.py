"""Finished runs side by side, as plain data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from resnetkit.runs.answers import PairedTest

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class ComparedRun:
    run: Path
    name: str  # its folder's, with as much of the path as tells it from the others
    score: float
    split: str
    total: int
    seconds: float
    curves: dict[str, list[tuple[float, float]]]  # for each key of metrics.jsonl, epochs and values
    paired: PairedTest | None = None  # against the first run
    verdict: str | None = None  # "better", "worse" or "within chance"


@dataclass(frozen=True)
class Comparison:
    task: str
    metric: str  # the name of each `score`
    runs: list[ComparedRun]
    settings: dict[str, list[Any]]  # those that differ, with each run's value
    page: Path | None = None


def verdict(test: PairedTest, metric: str, tests: int) -> str:
    """Each of several `tests` must pass a stricter limit, or one would be bound to by luck (Bonferroni)."""
    if not test.p_value < SIGNIFICANCE / tests:
        return "within chance"
    return "better" if (test.score < test.baseline_score) == metric.endswith("error") else "worse"


def differing(configs: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """The settings that are not the same in all `configs`. One that a config lacks is None there."""
    flat = [dict(_flattened(config)) for config in configs]
    table = {key: [one.get(key) for one in flat] for config in flat for key in config}
    return {key: values for key, values in table.items() if any(value != values[0] for value in values)}


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def short_names(folders: Sequence[Path]) -> list[str]:
    """The shortest ends of the paths that tell them apart."""
    paths = [folder.resolve().parts for folder in folders]
    for length in count(1):
        if len({parts[-length:] for parts in paths}) == len(set(paths)):
            break
    return ["/".join(parts[-length:]) for parts in paths]
