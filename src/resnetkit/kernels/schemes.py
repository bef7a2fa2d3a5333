"""Ways to cut a convolution into tiles and matrix products.

A tile of outputs is computed from a window of inputs by a list of links, each of which says:
multiply this place of the window by that tap, and add it to this place of the tile. One kernel runs
any such list, so the gradient of a strided convolution is just another list.
"""

from itertools import product
from typing import NamedTuple

from resnetkit.kernels.winograd import SIDES, WINDOW

# Up to this side so many taps meet only padding that a whole map can be the better tile.
SMALL_MAP = 4


class Extent(NamedTuple):
    """A convolution along one axis."""

    size: int
    kernel: int
    stride: int
    padding: int

    @property
    def outputs(self) -> int:
        return (self.size + 2 * self.padding - self.kernel) // self.stride + 1


class Axis(NamedTuple):
    """Tile `t` makes `tile` results from the `window` pixels that begin at `origin + t * step`."""

    tiles: int
    tile: int
    window: int
    origin: int
    step: int


class Link(NamedTuple):
    result: int
    tap: int
    seen: int


class Scheme(NamedTuple):
    winograd: bool
    rows: Axis
    columns: Axis
    taps: list[tuple[int, int]]  # those in use, by row and column
    links: list[Link]

    @property
    def places_in(self) -> int:
        return self.rows.window * self.columns.window

    @property
    def places_out(self) -> int:
        return self.places_in if self.winograd else self.rows.tile * self.columns.tile

    @property
    def packed_taps(self) -> int:
        return self.places_in if self.winograd else len(self.taps)


def schemes(rows: Extent, columns: Extent, backward: bool) -> list[Scheme]:
    """Every scheme that fits. Going `backward`, windows are of the output's gradient."""
    found = [sliding(rows, columns, backward)]
    if max(rows.size, columns.size) <= SMALL_MAP:
        found.append(_direct(*_whole(rows, backward), *_whole(columns, backward)))
    if rows.stride == columns.stride == 1 and has_winograd(rows.kernel, columns.kernel):
        taps = list(product(range(rows.kernel), range(columns.kernel)))
        links = [Link(place, place, place) for place in range(WINDOW**2)]
        axes = _winograd(rows, backward), _winograd(columns, backward)
        found.append(Scheme(True, *axes, taps, links))
    return [scheme for scheme in found if scheme.links]


def sliding(rows: Extent, columns: Extent, backward: bool) -> Scheme:
    return _direct(*_sliding(rows, backward), *_sliding(columns, backward))


def has_winograd(height: int, width: int) -> bool:
    return height == width and width in SIDES


def _winograd(extent: Extent, backward: bool) -> Axis:
    size, kernel, _, padding = extent
    results, padding = (size, kernel - 1 - padding) if backward else (extent.outputs, padding)
    tile = WINDOW + 1 - kernel
    return Axis(-(-results // tile), tile, WINDOW, -padding, tile)


def _sliding(extent: Extent, backward: bool) -> tuple[Axis, list[Link]]:
    """One output a tile. Going back, the `stride` inputs after which the pattern of taps repeats."""
    size, kernel, stride, padding = extent
    if not backward:
        return Axis(extent.outputs, 1, kernel, -padding, stride), [Link(0, tap, tap) for tap in range(kernel)]
    links = [
        Link(pixel, tap, (pixel + padding - tap) // stride)
        for pixel, tap in product(range(stride), range(kernel))
        if (pixel + padding - tap) % stride == 0
    ]
    origin, last = min(link.seen for link in links), max(link.seen for link in links)
    axis = Axis(-(-size // stride), stride, last - origin + 1, origin, 1)
    return axis, [link._replace(seen=link.seen - origin) for link in links]


def _whole(extent: Extent, backward: bool) -> tuple[Axis, list[Link]]:
    """One tile, with no link to the padding."""
    links = [
        Link(pixel, tap, output) if backward else Link(output, tap, pixel)
        for output, tap in product(range(extent.outputs), range(extent.kernel))
        if 0 <= (pixel := output * extent.stride + tap - extent.padding) < extent.size
    ]
    tile, window = (extent.size, extent.outputs) if backward else (extent.outputs, extent.size)
    return Axis(1, tile, window, 0, 0), links


def _direct(rows: Axis, down: list[Link], columns: Axis, across: list[Link]) -> Scheme:
    pairs = list(product(down, across))
    taps = sorted({(y.tap, x.tap) for y, x in pairs})
    links = [
        Link(y.result * columns.tile + x.result, taps.index((y.tap, x.tap)), y.seen * columns.window + x.seen)
        for y, x in pairs
    ]
    return Scheme(False, rows, columns, taps, sorted(links))
