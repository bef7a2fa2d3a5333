"""Sources, decoding, splits, checks, the cache, augmentation and batches.

Names load on first use, so that checking a folder does not wait for PyTorch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
