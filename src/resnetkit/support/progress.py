"""Progress events. Long jobs report to a `Progress`, and the caller decides whether anyone sees it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    """Ignores every event. A display overrides both methods."""

    def note(self, text: str) -> None:
        """One line that the user should read. It is plain text, never markup."""

    @contextmanager
    def task(self, description: str, total: int | None = None, unit: str = "") -> Iterator["Advance"]:
        """A job of `total` units. Call what it yields as `advance(units)` or `advance(units, "loss 0.3")`."""
        yield lambda units, status="": None


Advance = Callable[..., None]
SILENT = Progress()
