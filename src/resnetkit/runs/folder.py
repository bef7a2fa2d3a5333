"""A run's folder: who may write to it, and what it holds. Nothing here waits for PyTorch to load."""

import json
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from resnetkit.runs.config_file import write_config
from resnetkit.support.errors import UserError
from resnetkit.support.files import is_partial, patiently, refuse_inside, write_text
from resnetkit.support.progress import Progress
from resnetkit.support.shell import quoted

RUNS = Path("runs")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.toml"
        self.checkpoint = path / "checkpoint.safetensors"
        self.metrics = path / "metrics.jsonl"
        self.model = path / "model.safetensors"
        self.answers = path / "answers.npz"
        self.report = path / "report.html"
        self.suspects = path / "suspects.csv"
        self.out_of_fold = path / "out-of-fold.csv"
        self.result = path / "result.json"  # It is written last, so it marks a finished run.
        self._lock = path / ".resnetkit.lock"

    @property
    def resume_command(self) -> str:
        return f"resnet resume {quoted(self.path)}"

    def fold(self, number: int) -> RunFolder:
        return RunFolder(self.path / "folds" / str(number))

    def has_begun(self) -> bool:
        """Whether there is a checkpoint, from which on the folder is kept whatever happens."""
        return self.checkpoint.exists() or self.fold(1).checkpoint.exists()

    def holds_run(self) -> bool:
        files = (
            self.config,
            self.metrics,
            self.model,
            self.report,
            self.suspects,
            self.out_of_fold,
            self.result,
        )
        return self.has_begun() or any(file.exists() for file in files)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out. The system drops the lock when its holder dies, so none goes stale."""
        lock = filelock.FileLock(self._lock, timeout=0)
        try:
            lock.acquire()
        except filelock.Timeout as error:
            raise UserError(f"Another process is training in {self.path}.") from error
        except OSError as error:
            raise UserError(f"Cannot write in {self.path}: {error.strerror}.") from error
        try:
            yield
        finally:
            lock.release()

    def sweep(self) -> None:
        """Remove what a killed process was in the middle of writing."""
        for partial in filter(is_partial, self.path.iterdir()):
            with suppress(OSError):
                partial.unlink()

    def set_aside(self, progress: Progress) -> None:
        """Keep the files of a recipe that is gone under other names, so that the run begins again."""
        if self.checkpoint.exists():
            shutil.copyfile(self.config, self.config.with_stem("earlier-config"))
            kept = self.checkpoint.replace(self.checkpoint.with_stem("earlier-checkpoint"))
            progress.note(f"The run begins again under the new recipe. Its checkpoint is now {kept.name}.")

    def read_metrics(self) -> list[dict[str, Any]]:
        lines = self.metrics.read_text(encoding="utf-8").splitlines() if self.metrics.exists() else []
        try:
            return list(map(json.loads, lines))
        except ValueError as error:
            raise UserError(f"{self.metrics} is damaged. Delete it to go on without its curves.") from error

    def write_metrics(self, records: Iterable[Mapping[str, Any]]) -> None:
        write_text(self.metrics, "".join(f"{json.dumps(record)}\n" for record in records))

    def add_metric(self, record: Mapping[str, Any]) -> None:
        try:
            with patiently(lambda: self.metrics.open("a", encoding="utf-8")) as file:
                file.write(f"{json.dumps(record)}\n")
        except OSError as error:
            raise UserError(f"Cannot write {self.metrics}: {error.strerror}.") from error

    def check_free(self) -> None:
        if self.holds_run():
            unfinished = self.config.exists() and not self.result.exists()
            advice = f", or go on with: {self.resume_command}" if unfinished else "."
            raise UserError(f"{self.path} already holds a run. Choose another --out{advice}")

    def discard(self) -> None:
        for file in (self.config, self.metrics, self._lock):
            with suppress(OSError):
                file.unlink()


@contextmanager
def new_run(out: Path | None, data: str | None, request: Mapping[str, Any]) -> Iterator[RunFolder]:
    """Hold the folder `out`, or else the first free one of runs/NAME, runs/NAME-2 and so on.

    `request` is stored at once, so that a kill at any later moment can be resumed. An error that comes
    before the first checkpoint leaves nothing behind.
    """
    place = out or RUNS
    refuse_inside(place, data, "run")
    made = [path for path in (place, *place.parents) if not path.exists()]
    try:
        folder = RunFolder(out or _free_name(data))
        made += [] if out else [folder.path]
        folder.path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot make the folder {place}: {error.strerror}. Choose another --out.") from error
    try:
        with folder.locked():
            folder.check_free()
            try:
                write_config(folder.config, request)
                yield folder
            except Exception:
                if not folder.has_begun():
                    folder.discard()
                raise
    finally:
        for path in sorted(made, reverse=True):
            with suppress(OSError):  # It is not empty.
                path.rmdir()


def _free_name(data: str | None) -> Path:
    """Makes the folder too, which settles a race between two runs that start together."""
    name = re.sub(r"[^\w-]+", "-", Path(data or "").name.partition(".")[0]).strip("-") or "run"
    RUNS.mkdir(exist_ok=True)
    path, number = RUNS / name, 1
    while True:
        with suppress(FileExistsError):
            path.mkdir()
            return path
        number += 1
        path = RUNS / f"{name}-{number}"
