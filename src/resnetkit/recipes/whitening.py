"""Fits a network's first layer to the training images, so that it need not be learnt."""

import torch
from torch import Tensor, nn

WHITENING_PIXELS = 500_000  # The layer is fitted to about so many.


@torch.no_grad()
def fit_whitening(layer: nn.Conv2d, images: Tensor, epsilon: float) -> None:
    """Make `layer` give uncorrelated channels of unit variance on `images` (N, C, H, W), with both signs.

    `epsilon` bounds the gain in directions that hardly vary, such as the colours of grey pictures.
    """
    height, width = layer.kernel_size
    patches = images.unfold(2, height, 1).unfold(3, width, 1).permute(0, 2, 3, 1, 4, 5)
    patches = patches.flatten(3).flatten(0, 2).double()
    variances, directions = torch.linalg.eigh((patches.T @ patches / len(patches)).cpu())
    filters = (directions / (variances.clamp_min(0) + epsilon).sqrt()).T.flip(0)
    layer.weight.copy_(torch.cat([filters, -filters]).view(layer.weight.shape))
