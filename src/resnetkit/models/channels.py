"""Pretrained weights for pictures with another number of channels."""

from collections.abc import Mapping

import torch
from torch import Tensor


def adapt_channels(weights: Mapping[str, Tensor], channels: int) -> dict[str, Tensor]:
    """The state dict `weights`, with its first convolution made to take `channels` channels.

    The new channels take the old ones' filters in turn (red, green, blue, red, ...), and those that share
    a filter each get a part of it. A filter that is left over is spread over all channels. So a picture
    whose channels are equal gets the response that it got before, and the batch norms after it still fit.
    """
    name, filters = next((name, tensor) for name, tensor in weights.items() if tensor.ndim == 4)
    before = filters.shape[1]
    takes = torch.arange(channels) % before == torch.arange(before)[:, None]
    takes[channels:] = True
    shares = (takes / takes.sum(1, keepdim=True)).to(filters)
    return {**weights, name: (filters[:, :, None] * shares[:, :, None, None]).sum(1)}
