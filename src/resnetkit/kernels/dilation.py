"""A dilated convolution as an ordinary one.

With a dilation of d, an output only meets the pixels that lie a multiple of d from it. So each of the d x d
grids of such pixels is a small picture of its own, and Winograd's scheme applies to it.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

# Grids of up to this side are not padded to one size, which would be much of their work.
_FEW = 2


def on_grids(
    x: Tensor,
    kernel: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    convolve: Callable[[Tensor, list[int]], Tensor],
) -> Tensor:
    """`convolve(grids, padding)` is the layer without its dilation. Its stride must be 1."""
    edges, steps, inner, longer, results = [], [], [], [], []
    for side, size, pad, step in zip(x.shape[2:], kernel, padding, dilation, strict=True):
        results.append(side + 2 * pad - step * (size - 1))
        whole, edge = divmod(pad, step)  # Most of the padding is whole pixels of each grid.
        side += 2 * edge
        exact = 2 * whole < size and side < _FEW * step
        step = min(step, side) if exact else step
        edges.append((edge, edge + -side % step))
        steps.append(step)
        inner.append(whole)
        longer.append(side % step * exact)

    def convolved(grids: Tensor, axis: int) -> Tensor:
        """The grids are [images, down, across, height, width, channels].

        If only the first `longer[axis]` of them reach the last pixel along an axis, the rest go apart.
        """
        if axis == 2:
            made = convolve(grids.flatten(0, 2).permute(0, 3, 1, 2), inner)
            return made.permute(0, 2, 3, 1).unflatten(0, grids.shape[:3])
        if not longer[axis]:
            return convolved(grids, axis + 1)
        long, short = grids.split([longer[axis], steps[axis] - longer[axis]], 1 + axis)
        made = convolved(long, axis + 1)
        if made.shape[3 + axis] == 1:  # The short grids have no results.
            return _padded(made, 1 + axis, short.shape[1 + axis])
        rest = convolved(short.narrow(3 + axis, 0, short.shape[3 + axis] - 1), axis + 1)
        return torch.cat([made, _padded(rest, 3 + axis, 1)], 1 + axis)

    pixels = x.permute(0, 2, 3, 1)
    if any(edges[0] + edges[1]):
        pixels = functional.pad(pixels, (0, 0, *edges[1], *edges[0]))
    grids = pixels.unflatten(2, (-1, steps[1])).unflatten(1, (-1, steps[0])).permute(0, 2, 4, 1, 3, 5)
    joined = convolved(grids, 0).permute(0, 3, 1, 4, 2, 5).flatten(3, 4).flatten(1, 2)
    return joined[:, : results[0], : results[1]].permute(0, 3, 1, 2)


def _padded(x: Tensor, dimension: int, count: int) -> Tensor:
    return functional.pad(x, (0, 0) * (x.dim() - 1 - dimension) + (0, count))
