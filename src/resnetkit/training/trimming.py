"""Leaves out of training the filter taps that only ever meet padding.

Where a stage's maps have shrunk to one pixel, eight of a 3 x 3 filter's nine taps get no gradient. Without
weight decay they never change, yet the optimiser would move them through memory at every step. With small
batches that costs more than the arithmetic does.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from resnetkit.training.optimisation import Optimisation


@contextmanager
def trimmed(network: nn.Module, example: Tensor, settings: Optimisation) -> Iterator[None]:
    """Within the block, convolutions have only their live taps, wherever that leaves the result the same."""
    # Muon mixes a filter's taps, weight decay moves the dead ones, and another size meets other taps.
    exact = settings.optimiser != "muon" and settings.weight_decay == 0 and settings.image_scales == (1.0,)
    taps = live_taps(network, example) if exact else {}
    whole = {layer: (layer.weight, layer.kernel_size, layer.padding) for layer in taps}
    for layer, window in taps.items():
        part = layer.weight.detach()[:, :, *window].clone(memory_format=torch.channels_last)
        layer.weight = nn.Parameter(part, layer.weight.requires_grad)
        layer.kernel_size, layer.padding = tuple(part.shape[2:]), (0, 0)
    try:
        yield
    finally:
        for layer, window in taps.items():
            part = layer.weight.detach()
            layer.weight, layer.kernel_size, layer.padding = whole[layer]
            layer.weight.detach()[:, :, *window] = part


@torch.no_grad()
def live_taps(network: nn.Module, example: Tensor) -> dict[nn.Conv2d, tuple[slice, ...]]:
    """For each padded convolution with one pixel of output, the rows and columns that meet its input."""
    taps = {}

    def look(layer: nn.Conv2d, inputs: tuple[Tensor], output: Tensor) -> None:
        if output.shape[2:] == (1, 1) and any(layer.padding):
            axes = zip(map(int, layer.padding), layer.kernel_size, inputs[0].shape[2:], strict=True)
            taps[layer] = tuple(slice(padding, min(size, padding + side)) for padding, size, side in axes)

    hooks = [layer.register_forward_hook(look) for layer in network.modules() if isinstance(layer, nn.Conv2d)]
    network.eval()(example)
    for hook in hooks:
        hook.remove()
    return taps
