"""Progress events. Long jobs report to a `Progress`, and the caller decides whether anyone sees it."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    """Ignores every event. A display overrides the methods."""

    def note(self, text: str) -> None:
        """One line that the user should read. It is plain text, never markup."""

    def log(self, text: str) -> None:
        """A note that is of use only at the moment, so that a run's report leaves it out."""
        self.note(text)

    @contextmanager
    def task(self, description: str, total: int | None = None, unit: str = "") -> Iterator[Advance]:
        """A job of `total` units. Call what it yields as `advance(units)` or `advance(units, "loss 0.3")`.

        A third argument says how many times as long each remaining unit will take as those so far.
        """
        yield lambda units, status="", slowdown=1.0: None

    @contextmanager
    def aside(self) -> Iterator[None]:
        """A block within a task in which whole lines of results may be printed."""
        yield


Advance = Callable[..., None]
SILENT = Progress()


@contextmanager
def importing(progress: Progress, library: str = "PyTorch") -> Iterator[None]:
    """A block of slow imports. They leave no garbage, and looking for some would take a fifth of the time."""
    with without_collecting(), progress.task(f"Loading {library}"):
        yield


@contextmanager
def without_collecting() -> Iterator[None]:
    """A block in which Python does not look for garbage."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
