"""PyTorch's global switches for CUDA, which we set for the length of our own work only."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch.backends import cuda, cudnn

# PyTorch's default rounds a float32 convolution's inputs to 11 bits (TF32). And an algorithm that cuDNN
# picks by timing differs between processes, so that a resumed run would too.
_EXACT = (
    (cudnn.conv, "fp32_precision", "ieee"),  # type: ignore[attr-defined]
    (cudnn.rnn, "fp32_precision", "ieee"),  # type: ignore[attr-defined]
    (cuda.matmul, "fp32_precision", "ieee"),
    (cudnn, "deterministic", True),
    (cudnn, "benchmark", False),
)

_lock, _restoring, _blocks = threading.Lock(), ExitStack(), 0


@contextmanager
def exactly(device: torch.device) -> Iterator[None]:
    """A block in which float32 on `device` is true float32, and the same work gives the same bits.

    It is the current GPU too. Blocks may overlap in several threads: the last to end puts the switches back.
    """
    global _blocks
    if device.type != "cuda":
        yield
        return
    with _lock:
        if not _blocks:
            _set_exact()
        _blocks += 1
    try:
        with torch.cuda.device(device):
            yield
    finally:
        with _lock:
            _blocks -= 1
            if not _blocks:
                _restoring.close()


def _set_exact() -> None:
    for owner, name, value in _EXACT:
        _restoring.callback(_put, owner, name, getattr(owner, name))
        _put(owner, name, value)
    # TF32 also has an older switch. PyTorch refuses to read it if it disagrees, as it does now if it is on.
    try:
        _ = cudnn.allow_tf32
    except RuntimeError:
        _restoring.callback(setattr, cudnn, "allow_tf32", True)
        cudnn.allow_tf32 = False  # which resets the newer switches
        for switch in _EXACT:
            _put(*switch)


def _put(owner: object, name: str, value: object) -> None:
    """A switch that already reads right is left alone, so that it still follows those above it."""
    if getattr(owner, name) != value:
        setattr(owner, name, value)
