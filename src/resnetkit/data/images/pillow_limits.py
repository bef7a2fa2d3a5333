"""Pillow's limits are global, so they are raised only while one of our threads is decoding."""

import logging
import re
import threading
import warnings
from contextlib import ExitStack
from typing import Any

from PIL import Image, PngImagePlugin

MAX_PIXELS = 250_000_000
_IGNORE_PILLOW = ("ignore", None, Warning, re.compile(r"PIL\."), 0)  # It warns of sizes and damaged tags.
_REMARK_ON_TAGS = ("tifffile", "imagecodecs", "PIL.TiffImagePlugin")


class _RaisedLimits:
    """Pillow's own would refuse a 200-megapixel phone photo, and a PNG with a long history of edits.

    The first thread to enter raises them, and the last to leave puts back what it found.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._undo = threading.Lock(), 0, ExitStack()
        self._silence = logging.NullHandler()

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._raise(Image, "MAX_IMAGE_PIXELS", MAX_PIXELS)
                self._raise(PngImagePlugin, "MAX_TEXT_CHUNK", PngImagePlugin.MAX_TEXT_MEMORY)
                # `catch_warnings` would swap the whole list, and lose what another thread adds meanwhile.
                filters: Any = warnings.filters
                filters.insert(0, _IGNORE_PILLOW)
                self._undo.callback(lambda: _IGNORE_PILLOW in filters and filters.remove(_IGNORE_PILLOW))
                for logger in map(logging.getLogger, _REMARK_ON_TAGS):
                    logger.addHandler(self._silence)
                    self._undo.callback(logger.removeHandler, self._silence)

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()

    def _raise(self, module: Any, name: str, least: int) -> None:
        if (found := getattr(module, name)) is not None:
            self._undo.callback(setattr, module, name, found)
            setattr(module, name, max(found, least))


raised_limits = _RaisedLimits()
