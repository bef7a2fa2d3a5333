"""Ways in which a run ends early, and the signals that ask it to."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from resnetkit.support.errors import UserError


class SharedError(UserError):
    """An error that every process of a run raises at the same point, so that only one need print it."""


class LostContact(UserError):
    """Another process of the run is gone."""


class Stopped(KeyboardInterrupt):
    """Ctrl-C or SIGTERM. Like the interrupt that it stands for, `except Exception` lets it through."""

    def __init__(self, message: str = "Stopped.", number: int = signal.SIGINT) -> None:
        super().__init__(message)
        self.number = number


@contextmanager
def on_signals(handle: Callable[[int], None]) -> Iterator[None]:
    """Within the block, Ctrl-C and SIGTERM call `handle`. Only Python's main thread can receive them."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda got, _: handle(got)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def stop_now(number: int) -> None:
    raise Stopped(number=number)
