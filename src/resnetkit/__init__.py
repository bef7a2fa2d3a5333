"""Residual networks from scratch in PyTorch: train, understand and ship one.

Names load on first use, so that `resnet --help` does not wait for PyTorch.
"""

import random

import lazy_loader

_import_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    """Importing Rich draws from Python's generator, which the caller may have seeded by now."""
    state = random.getstate()
    try:
        return _import_name(name)
    finally:
        random.setstate(state)
