"""Covariance pooling (Li et al. 2018): which features occur together, where an average says which occur."""

import torch
from torch import Tensor, nn

ITERATIONS = 5  # of Newton and Schulz; more would only lift eigenvalues that are noise


class CovariancePool(nn.Module):
    """From a map (N, C, H, W) to `out_features` numbers, of about unit length."""

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.reduce = nn.Conv2d(in_channels, width, 1)
        self.out_features = width * (width // 2 + 1)

    def forward(self, x: Tensor) -> Tensor:
        return covariance_root(self.reduce(x))


@torch.fx.wrap
def covariance_root(x: Tensor) -> Tensor:
    """The square root of the channels' mean products, with each pair of channels about once.

    The root keeps a pattern that fills the picture from drowning one that occurs once.
    """
    with torch.autocast(x.device.type, enabled=False):  # the iteration does not bear half precision
        points = x.float().flatten(2)
        root = points @ points.transpose(1, 2) / (points.square().sum((1, 2), keepdim=True) + 1e-12)
        channels = torch.arange(x.shape[1], device=x.device)
        inverse = identity = (channels[:, None] == channels).float()
        for _ in range(ITERATIONS):
            step = 1.5 * identity - 0.5 * inverse @ root
            root, inverse = root @ step, step @ inverse
    partners = (channels[:, None] + channels[: x.shape[1] // 2 + 1]) % x.shape[1]
    return root.flatten(1)[:, (x.shape[1] * channels[:, None] + partners).flatten()]
