"""Max pooling and its gradient.

Batch norm and ReLU keep or reverse the order of a channel's values. So the pool can pick among the
raw values, and they are applied afterwards, to a quarter as many.
"""

from typing import Any, NamedTuple

import torch

from resnetkit.kernels.launch import address, helper, kernel, portion
from resnetkit.kernels.passes import shares_for
from resnetkit.kernels.processor import LANES
from resnetkit.kernels.schemes import Extent
from resnetkit.kernels.simd import BYTES, Memory, Value, Variable, as_floats, emitted, floats, loop, select

# A choice is stored in one byte.
LARGEST_WINDOW = 256


class Pooling(NamedTuple):
    rows: Extent
    columns: Extent
    full: int  # the map, or its gradient
    pooled: int
    choices: int  # uint8, shaped like `pooled`: the winner's place in its window
    scale: int
    backward: int
    planes: int  # images
    height: int  # of the pooled map
    width: int
    channels: int
    shares: int


class Window(NamedTuple):
    """The part of a pool's window that is inside the map."""

    corner: int  # the address of its first pixel
    place: int  # that pixel's place in the whole window
    height: int
    width: int
    row: int  # floats from one row of the map to the next
    kernel: int  # places from one row of the window to the next
    channels: int
    out: int  # the offset of the pooled pixel


@emitted
def _pick(window: Any, pooled: Value, choices: Value, scales: Value) -> None:
    for k in loop(window.channels, LANES):
        full, scale = Memory(window.corner + k), Memory(scales)[k]
        best, choice = Variable(full[0]), Variable(as_floats(window.place))
        for y in loop(window.height):
            for x in loop(window.width):
                value = full[y * window.row + x * window.channels]
                wins = (value * scale > best.value * scale) | ~value.equals(value)  # A NaN wins too.
                best.value = select(wins, value, best.value)
                choice.value = select(wins, as_floats(window.place + y * window.kernel + x), choice.value)
        Memory(pooled)[window.out + k] = best.value
        Memory(choices, BYTES)[window.out + k] = choice.value


@emitted
def _route(window: Any, pooled: Value, choices: Value) -> None:
    for k in loop(window.channels, LANES):
        gradient, choice = Memory(pooled)[window.out + k], Memory(choices, BYTES)[window.out + k]
        for y in loop(window.height):
            for x in loop(window.width):
                won = choice.equals(as_floats(window.place + y * window.kernel + x))
                Memory(window.corner + k)[y * window.row + x * window.channels] += select(won, gradient, 0.0)


@helper
def _clip(extent: Extent, index: int) -> tuple[int, int, int]:
    """A window's first pixel inside the map, how many are inside, and how many lie before it."""
    start = index * extent.stride - extent.padding
    first = max(start, 0)
    return first, min(start + extent.kernel, extent.size) - first, first - start


@kernel(Pooling)
def pooling_kernel(jobs: Any, share: int) -> None:
    job = jobs[0]
    row = job.columns.size * job.channels
    first, end = portion(job.planes * job.height, job.shares, share)
    if job.backward:  # Windows overlap, so a thread takes whole images.
        first, end = portion(job.planes, job.shares, share)
        first, end = first * job.height, end * job.height
    cleared = first // job.height * job.rows.size * row
    for line in range(first, end):
        image, y = divmod(line, job.height)
        top, height, above = _clip(job.rows, y)
        if job.backward:  # Rows are cleared just before use, while they are in the cache.
            needed = (image * job.rows.size + (top + height if y + 1 < job.height else job.rows.size)) * row
            for i in range(cleared, needed):
                floats(job.full)[i] = 0.0
            cleared = needed
        for x in range(job.width):
            left, width, before = _clip(job.columns, x)
            corner = job.full + (image * job.rows.size + top) * row + left * job.channels
            place, out = above * job.columns.kernel + before, (line * job.width + x) * job.channels
            window = Window(corner, place, height, width, row, job.columns.kernel, job.channels, out)
            if job.backward:
                _route(window, job.pooled, job.choices)
            else:
                _pick(window, job.pooled, job.choices, job.scale)


def pool(
    extents: tuple[Extent, Extent],
    full: torch.Tensor,
    pooled: torch.Tensor,
    choices: torch.Tensor,
    scale: int = 0,
    backward: bool = False,
) -> None:
    """Fill `pooled` and `choices` from `full`, or going `backward`, `full` from the other two."""
    images, channels, height, width = pooled.shape
    shares = shares_for(full)
    memory = address(full), address(pooled), address(choices), scale
    pooling_kernel(Pooling(*extents, *memory, backward, images, height, width, channels, shares), shares)
