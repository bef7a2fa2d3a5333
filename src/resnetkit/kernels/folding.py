"""The first layer. A picture's few channels would fill little of a vector, so its pixels become channels."""

from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import functional

from resnetkit.kernels.launch import address, kernel, portion
from resnetkit.kernels.memory import new_map
from resnetkit.kernels.passes import shares_for
from resnetkit.kernels.planning import Shape
from resnetkit.kernels.processor import LANES, round_up
from resnetkit.kernels.schemes import Extent, has_winograd
from resnetkit.kernels.simd import floats


class Fold(NamedTuple):
    """Pictures with zeros around them, as [images, height, width, side, side, channels]."""

    side: int  # of the squares of pixels that lie together
    top: int
    left: int
    height: int  # in squares
    width: int
    seen: int  # floats from a square on that the layer takes as one pixel's channels
    places: int  # such pixels in a row

    def __call__(self, images: Tensor) -> Tensor:
        images = images.resolve_neg()
        count, channels = images.shape[:2]
        pixel = self.side**2 * channels
        out = new_map(count, pixel, self.height, self.width)
        shares = shares_for(out)
        job: tuple = self, address(images), *images.shape, *images.stride(), address(out), shares
        folding_kernel(Folding(*job), shares)
        row = self.width * pixel
        shape = count, round_up(self.seen), self.height, self.places
        return out.as_strided(shape, (self.height * row, 1, row, pixel))


class Folding(NamedTuple):
    fold: Fold
    data: int
    images: int
    channels: int
    height: int
    width: int
    image_stride: int
    channel_stride: int
    row_stride: int
    pixel_stride: int
    out: int
    shares: int


@kernel(Folding)
def folding_kernel(jobs: Any, share: int) -> None:
    job = jobs[0]
    fold, side = job.fold, job.fold.side
    pixel = side * side * job.channels
    for line in range(*portion(job.images * fold.height, job.shares, share)):
        image, row = divmod(line, fold.height)
        out = floats(job.out + line * fold.width * pixel)
        for i in range(fold.width * pixel):
            out[i] = 0.0
        for place in range(side * side):
            y, x = row * side + place // side - fold.top, place % side - fold.left
            first, end = max(-(x // side), 0), min(-((x - job.width) // side), fold.width)
            for channel in range(job.channels * (0 <= y < job.height)):
                given = floats(job.data + image * job.image_stride + channel * job.channel_stride)
                at, to = y * job.row_stride + x * job.pixel_stride, place * job.channels + channel
                for n in range(first, end):
                    out[to + n * pixel] = given[at + n * side * job.pixel_stride]


def folded(weight: Tensor, shape: Shape) -> tuple[Fold, Tensor, Shape]:
    """A fold of the pictures, with the weights and the shape of the layer that gives the same results on it.

    Each row has spare squares at its end, since the last pixel's channels are read in whole vectors.
    """
    rows, columns = shape.rows, shape.columns
    taps = [-(-extent.kernel // extent.stride) for extent in (rows, columns)]
    if (side := rows.stride) == columns.stride > 1 and has_winograd(*taps):
        # Over squares as wide as the stride, the layer has no stride. So Winograd's scheme applies.
        beyond = 0, -columns.kernel % side, 0, -rows.kernel % side
        squares = functional.pad(weight, beyond).unflatten(3, (-1, side)).unflatten(2, (-1, side))
        weight = squares.permute(0, 3, 5, 1, 2, 4).flatten(1, 3).contiguous()
        height, width = rows.outputs + taps[0] - 1, columns.outputs + taps[1] - 1
        spare = -(-LANES // weight.shape[1])
        fold = Fold(side, rows.padding, columns.padding, height, width + spare, weight.shape[1], width)
        rows, columns = Extent(height, taps[0], 1, 0), Extent(width, taps[1], 1, 0)
    else:
        # A window's row lies in one stretch. It becomes one pixel, which overlaps its neighbours.
        width, seen = columns.size + 2 * columns.padding, columns.kernel * shape.inputs
        weight = weight.permute(0, 2, 3, 1).contiguous().view(shape.outputs, -1, 1, seen).permute(0, 3, 1, 2)
        fold = Fold(1, 0, columns.padding, rows.size, width + LANES, seen, width - columns.kernel + 1)
        columns = Extent(fold.places, 1, columns.stride, 0)
    return fold, weight, shape._replace(inputs=fold.seen, rows=rows, columns=columns)
