"""Residual networks from scratch in PyTorch: train, understand and ship one.

Names load on first use, so that `resnet --help` does not wait for PyTorch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
