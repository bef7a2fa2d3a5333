"""Progress on standard error: a live line in a terminal or notebook, and sparse lines in a log."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.text import Text

from resnetkit.support.progress import Advance, Progress
from resnetkit.support.text import duration, printable

REDRAWS_PER_SECOND = 4
FIRST_LOG_LINE, LOG_INTERVAL = 2.0, 15.0  # seconds
NARROWEST_BAR, WIDEST_BAR = 6, 30


@dataclass
class Task:
    description: str
    total: int | None
    unit: str
    started: float
    done: int = 0
    status: str = ""
    slowdown: float = 1.0
    # The rate counts from the first advance, which may wait for compilation or skip to a checkpoint.
    first: tuple[float, int] | None = None
    latest: float | None = None  # and up to the latest, so that it holds still during a long step

    @property
    def patience(self) -> float:
        """Seconds before a log mentions it. A step with nothing to count gets a line only if it is long."""
        return FIRST_LOG_LINE if self.total or self.unit else LOG_INTERVAL

    def rate(self, now: float) -> float:
        since, before = self.first if self.first and self.done > self.first[1] else (self.started, 0)
        until = now if self.latest is None else self.latest
        return (self.done - before) / (until - since) if until > since else 0.0

    def facts(self, now: float) -> list[str]:
        """What there is to say about the task, the most useful first."""
        rate = self.rate(now)
        if self.total:
            left = f"{duration(max(self.total - self.done, 0) * self.slowdown / rate)} left" if rate else ""
            facts = [f"{min(self.done / self.total, 1):.0%}", self.status, left]
        else:
            count = f"{self.done:,} {self.unit}".strip() if self.done else ""
            facts = [duration(now - self.started), self.status, count]
        return [printable(fact) for fact in (*facts, self.speed(now)) if fact]

    def speed(self, now: float) -> str:
        rate, unit = self.rate(now), self.unit
        if unit == "bytes":
            rate, unit = rate / 1e6, "MB"
        return f"{rate:,.{0 if rate >= 10 else 1}f} {unit}/s" if rate and unit else ""

    def line(self, now: float, width: int) -> Text:
        """The task in `width` cells. The bar gives way first, and then the least useful facts."""
        title, facts = printable(self.description), self.facts(now)
        while len(facts) > 1 and cell_len("  ".join([title, *facts])) > width:
            facts.pop()
        line = Text(f"{title}  ", no_wrap=True, overflow="ellipsis")
        room = min(width - cell_len("  ".join([title, "", *facts])), WIDEST_BAR)
        if self.total and room >= NARROWEST_BAR:
            filled = round(room * min(self.done / self.total, 1))
            line.append("━" * filled, "cyan").append("─" * (room - filled), "dim").append("  ")
        return line.append("  ".join(facts))


class ConsoleProgress(Progress):
    """Shows notes, and each open task's share done, status, time left and rate.

    Advancing only counts; a background thread draws. Tasks may be nested, and advanced from any thread.
    """

    def __init__(self, console: Console | None = None, clock: Callable[[], float] = time.monotonic) -> None:
        # A notebook gets carriage returns, which it understands without a widget extension.
        self._console = console or Console(stderr=True, force_jupyter=False)
        self._in_notebook = console is None and Console().is_jupyter
        self._clock = clock
        self._tasks: list[Task] = []
        self._lock = threading.RLock()
        self._live: Live | None = None
        self._next_log = 0.0
        self._drawn = 0  # cells of a notebook's live line

    def note(self, text: str) -> None:
        with self._lock:
            self._overwrite("")
            self._console.print(Text(printable(text)), soft_wrap=True)

    @contextmanager
    def task(self, description: str, total: int | None = None, unit: str = "") -> Iterator[Advance]:
        task = Task(description, total, unit, started=self._clock())

        def advance(units: int = 1, status: str = "", slowdown: float = 1.0) -> None:
            with self._lock:
                task.done += units
                task.status, task.slowdown = status or task.status, slowdown
                if units:
                    task.latest = self._clock()
                    task.first = task.first or (task.latest, task.done)

        with self._showing(task):
            yield advance
        seconds = self._clock() - task.started
        if not self._tasks and seconds >= task.patience:
            facts = [f"done in {duration(seconds)}", task.status, task.speed(self._clock())]
            self.note(f"{description}: {', '.join(filter(None, facts))}")

    @contextmanager
    def aside(self) -> Iterator[None]:
        """The bar leaves a terminal that results go to, since it would break up their lines."""
        live = self._live
        if live is None or not live.is_started or not sys.stdout.isatty():
            yield
            return
        live.stop()
        yield
        live.start(refresh=True)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for task in self._tasks.copy():
            yield task.line(self._clock(), options.max_width)

    @contextmanager
    def _showing(self, task: Task) -> Iterator[None]:
        """Keep `task` in the display, which the outermost task starts and stops."""
        outermost = not self._tasks
        self._tasks.append(task)
        try:
            if not outermost:
                yield
            elif self._console.is_interactive and not self._in_notebook:
                with Live(
                    self,
                    console=self._console,
                    refresh_per_second=REDRAWS_PER_SECOND,
                    transient=True,
                    redirect_stdout=sys.stdout.isatty(),  # results then scroll above the bar
                ) as self._live:
                    yield
            else:
                with self._ticking():
                    yield
        finally:
            self._tasks = [other for other in self._tasks if other is not task]

    @contextmanager
    def _ticking(self) -> Iterator[None]:
        stop = threading.Event()

        def run() -> None:
            while not stop.wait(1 / REDRAWS_PER_SECOND):
                self.tick()

        self._next_log = self._clock() + FIRST_LOG_LINE
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            self._overwrite("")

    def tick(self) -> None:
        """Where there is no terminal: redraw a notebook's line, or add a line to the log if one is due."""
        with self._lock:
            now = self._clock()
            if self._in_notebook:
                self._overwrite(self._tasks[-1].line(now, 100).plain)
            elif now >= self._next_log and any(now - task.started >= task.patience for task in self._tasks):
                self._next_log = now + LOG_INTERVAL
                self.note(
                    " | ".join(f"{task.description}: {', '.join(task.facts(now))}" for task in self._tasks)
                )

    def _overwrite(self, text: str) -> None:
        if text or self._drawn:
            print(
                f"\r{text.ljust(self._drawn)}", end="" if text else "\r", file=self._console.file, flush=True
            )
            self._drawn = len(text)
