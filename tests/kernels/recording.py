"""Runs a model through the rewrite without `torch.compile`, whose capture would be most of a test's time."""

import copy

from resnetkit.acceleration.recording import record
from resnetkit.acceleration.rewriting import backend


def rewritten(model, example):
    """The model as it is now, on the kernels, as a function of its input."""
    buffers = [copy.deepcopy(buffer) for buffer in model.buffers()]
    graph = record(model, example)
    for buffer, before in zip(model.buffers(), buffers, strict=True):  # Recording ran the model.
        buffer.data.copy_(before)
    return backend(graph, [])
