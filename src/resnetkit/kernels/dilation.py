"""A dilated convolution as an ordinary one.

With a dilation of d, an output only meets the pixels that lie a multiple of d from it. So each of the d x d
grids of such pixels is a small picture of its own, and Winograd's scheme applies to it.
"""

from collections.abc import Callable, Sequence

from torch import Tensor
from torch.nn import functional


def on_grids(
    x: Tensor,
    kernel: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    convolve: Callable[[Tensor, list[int]], Tensor],
) -> Tensor:
    """`convolve(grids, padding)` is the layer without its dilation. Its stride must be 1."""
    count, _, *sides = x.shape
    down, across = dilation
    edges, results = [], []
    for side, size, pad, step in zip(sides, kernel, padding, dilation, strict=True):
        edge = pad % step  # The rest of the padding is whole pixels of each grid.
        edges.append((edge, edge + -(side + 2 * edge) % step))
        results.append(side + 2 * pad - step * (size - 1))
    pixels = x.permute(0, 2, 3, 1)
    if any(edges[0] + edges[1]):
        pixels = functional.pad(pixels, (0, 0, *edges[1], *edges[0]))
    grids = pixels.unflatten(2, (-1, across)).unflatten(1, (-1, down)).permute(0, 2, 4, 1, 3, 5).flatten(0, 2)
    made = convolve(
        grids.permute(0, 3, 1, 2), [pad // step for pad, step in zip(padding, dilation, strict=True)]
    )
    joined = made.unflatten(0, (count, down, across)).permute(0, 4, 1, 5, 2, 3).flatten(3, 4).flatten(1, 2)
    return joined[:, : results[0], : results[1]].permute(0, 3, 1, 2)
