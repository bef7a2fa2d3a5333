"""Chooses a convolution's scheme, its block sizes and each thread's share, from its shape alone."""

from functools import lru_cache
from itertools import product
from typing import NamedTuple

import torch

from resnetkit.kernels.filters import STAGE_TAP, Filters
from resnetkit.kernels.launch import address
from resnetkit.kernels.processor import ABREAST, CACHE, INT16_GAIN, LANES, LINE, PANEL, ROWS, RUN, round_up
from resnetkit.kernels.schemes import Axis, Extent, Scheme, schemes, sliding
from resnetkit.kernels.streams import TABLE_FLOATS
from resnetkit.kernels.winograd import TILE, WINDOW

# A panel of weights this deep fills half of a 32 KiB first-level cache.
DEPTH = 256
# Floats that a thread may hold as packed weights, and as transformed windows. Each further span of weights
# reads the windows again, so there may be twice as many where they are rounded or not packed in the call.
PACKED_LIMIT, WINDOWS_LIMIT = 1_250_000, 2_500_000
# Each packed weight is fetched once a block, so a block has at least this many tiles, and twice as
# many where the weights come from a far cache.
FEWEST_TILES = 4 * ROWS
# Below this many cycles, waking a thread costs more than it saves.
WORTH_A_THREAD = 20_000
# Outputs of a grouped layer that are made together. Only their own inputs are read for them.
GROUPED_SPAN = 64
# Cycles for a core to fetch one vector from memory.
STREAMING = 6
# Cycles to round one vector to int16.
ROUNDING = 3.0
# In int16 the scheme shows in the answers, so a forward pass takes the one that is best for this batch.
USUAL_BATCH = 16


class Shape(NamedTuple):
    images: int
    inputs: int
    outputs: int
    rows: Extent
    columns: Extent
    int16: bool = False  # whether it may multiply in int16
    bands: int = 1  # of a grouped layer; each has whole panels of inputs and of outputs, or one of each

    @property
    def depthwise(self) -> bool:
        return self.inputs == self.outputs == self.bands > 1


class Layout(NamedTuple):
    """How the work is shared, and how a share's scratch memory is laid out, in floats."""

    tiles: int
    groups: int  # The tiles are shared among this many threads,
    splits: int  # and for each group the output channels among this many,
    unit: int  # in multiples of this many.
    block: int  # tiles that are transformed and multiplied together
    span: int  # output channels whose weights are packed together,
    reach: int  # and input channels: all of them, unless a thread has only one block
    window_tile: int
    window_place: int
    result_tile: int
    result_place: int
    window_run: int  # tiles that are moved together
    result_run: int
    strip_row: int
    results: int  # where each part of the scratch begins; the windows come first
    packed: int
    gradient: int
    cleared: int  # floats of the gradient that must start as zeros, because products share taps
    stage: int
    strip: int
    streams: int
    scratch: int
    int16: int
    weights_panel: int  # from one panel of weights to the next, once they are ready to multiply
    left: int  # In int16, a product's windows are rounded to here,
    left_tile: int  # with this stride from tile to tile,
    left_pair: int  # or for the weights' gradient, from one pair of tiles to the next,
    right: int  # and a panel of the partner to here.
    # int64 [product_count, 6]: offsets of window, weights and result; depth; whether to add; rounded weights
    products: int = 0
    product_count: int = 0
    roundings: int = 0  # int64 [rounding_count, 3]: offsets of weights and of rounded weights; depth
    rounding_count: int = 0


class Plan(NamedTuple):
    rows: Axis
    columns: Axis
    filters: Filters
    layout: Layout
    multiplications: int  # for each tile and pair of channels
    tables: tuple[torch.Tensor, ...]  # kept alive for the addresses above; the taps' offsets come first
    prepacked: bool  # whether the weights are packed beforehand, all of them

    @property
    def scratch(self) -> int:
        return self.layout.groups * self.layout.splits * self.layout.scratch


class _Work(NamedTuple):
    inputs: int  # of each output
    outputs: int
    unit: int
    grouped: bool
    backward: bool
    prepacked: bool


class _Option(NamedTuple):
    cycles: float
    scheme: Scheme
    int16: bool
    groups: int
    splits: int
    unit: int
    block: int
    span: int
    reach: int
    seen: int  # input channels in a window


@lru_cache(maxsize=4096)
def plan(
    shape: Shape, strides: tuple[int, ...], backward: bool, threads: int, prepacked: bool = False
) -> Plan:
    """`strides` are the weights'. Going `backward`, the kernel's inputs are the layer's outputs."""
    if shape.depthwise:
        return _depthwise(shape, strides, backward, threads)
    inputs, outputs = (shape.outputs, shape.inputs) if backward else (shape.inputs, shape.outputs)
    inputs, grouped = inputs // shape.bands, shape.bands > 1
    unit = outputs // shape.bands if grouped else PANEL
    kinds = False, *[True] * (shape.int16 and INT16_GAIN > 1)
    ways = list(product(schemes(shape.rows, shape.columns, backward), kinds))
    work = _Work(inputs, round_up(outputs), unit, grouped, backward, prepacked)

    def cheapest(images: int, threads: int) -> _Option:
        options = [
            _option(work, scheme, int16, images, groups, splits)
            for scheme, int16 in ways
            for splits in range(1, min(threads, -(-outputs // unit)) + 1)
            for groups in {1, min(threads // splits, images * scheme.rows.tiles * scheme.columns.tiles)}
            if not int16 or inputs >= LANES  # A shorter vector leaves no room for its scale.
        ]
        return min(options, key=lambda option: option.cycles)

    if len(kinds) > 1 and not backward:
        usual = cheapest(USUAL_BATCH, 1)
        ways = [(usual.scheme, usual.int16)]
    best = cheapest(shape.images, threads)
    scheme = best.scheme

    offsets = _tap_offsets(scheme, strides)
    packed_tap = _spread(best.reach * PANEL) if scheme.winograd else best.reach * PANEL
    channel_strides = (strides[0], strides[1]) if backward else (strides[1], strides[0])
    filters = Filters(
        scheme.winograd * (-1 if backward else 1),
        inputs,
        outputs,
        len(scheme.taps),
        *channel_strides,
        address(offsets),
        packed_tap,
        _spread(scheme.packed_taps * packed_tap),
        band=unit if grouped else round_up(outputs, PANEL),
        band_stride=(inputs * strides[0] - unit * strides[1]) * backward,
    )
    layout = _layout(best, shape.images, filters)
    products, roundings, words = _products(scheme, filters, layout), [], 0
    if best.int16:
        rounded = {}
        for weights, depth in sorted({(each[1], each[3]) for each in products if each[3]}):
            roundings.append([weights, words, depth])
            rounded[weights], words = words, words + ((depth + 1) // 2 + 1) * PANEL
        products = [[*each[:5], rounded[each[1]] if each[3] else 0] for each in products]
        layout = layout._replace(weights_panel=_spread(words))
    tables = offsets, _table(products), _table(roundings)
    layout = layout._replace(
        products=address(tables[1]),
        product_count=len(products),
        roundings=address(tables[2]),
        rounding_count=len(roundings),
    )
    return Plan(scheme.rows, scheme.columns, filters, layout, len(scheme.links), tables, prepacked)


def _tap_offsets(scheme: Scheme, strides: tuple[int, ...]) -> torch.Tensor:
    return _table([row * strides[2] + column * strides[3] for row, column in scheme.taps])


def _depthwise(shape: Shape, strides: tuple[int, ...], backward: bool, threads: int) -> Plan:
    """The windows are a ring of whole rows, so a place has other links for each turn of the ring.

    The table begins with their start and their count, for each turn and place.
    """
    scheme = sliding(shape.rows, shape.columns, backward)
    _, rows, columns, taps, links = scheme
    channels, lines = round_up(shape.outputs), shape.images * rows.tiles
    pixel, pixels = _spread(channels), (round_up(columns.tiles, ABREAST) - 1) * columns.step + columns.window
    row = _spread(pixels * pixel)
    starts: list[list[int]] = []
    linked: list[list[int]] = []
    for turn, place in product(range(rows.window), range(scheme.places_out)):
        own = [(*divmod(link.seen, columns.window), link.tap) for link in links if link.result == place]
        starts.append([2 * (rows.window * scheme.places_out + len(linked)), len(own)])
        linked += [[(turn + y) % rows.window * row + x * pixel, tap * pixel] for y, x, tap in own]
    tables = _tap_offsets(scheme, strides), _table(starts + linked)

    cycles = lines * columns.tiles * (len(links) + 2 * STREAMING) * channels / LANES
    packed = rows.window * row + ABREAST * pixel
    layout = Layout(*[0] * len(Layout._fields))._replace(
        tiles=lines,
        groups=max(min(threads, lines, int(cycles / (WORTH_A_THREAD + 1))), 1),
        splits=1,
        span=channels,
        window_tile=pixel,
        window_place=row,
        window_run=pixels,
        results=rows.window * row,
        result_tile=pixel,
        packed=packed,
        gradient=packed + len(taps) * pixel,
        scratch=packed + 2 * len(taps) * pixel,
        products=address(tables[1]),
    )
    filters = Filters(0, 1, shape.outputs, len(taps), 0, strides[0], address(tables[0]), pixel, 0, 1, 0)
    return Plan(rows, columns, filters, layout, len(links), tables, prepacked=False)


def _option(work: _Work, scheme: Scheme, int16: bool, images: int, groups: int, splits: int) -> _Option:
    """Block sizes for one way to share the work, and a rough count of the slowest thread's cycles."""
    inputs, outputs, unit, grouped, backward, prepacked = work
    tiles = -(-images * scheme.rows.tiles * scheme.columns.tiles // groups)
    width = round_up(-(-outputs // splits), unit) if splits > 1 else outputs
    window, weights = scheme.places_in * round_up(inputs), scheme.packed_taps * inputs

    # With few tiles, all windows are transformed once and the weights pass by a few panels at a time.
    # With many, the weights stay packed and the tiles pass by in blocks.
    stationary = tiles * window <= WINDOWS_LIMIT and 2 * tiles < width
    stationary &= not grouped
    stationary &= not (int16 and backward) or tiles <= _deepest(scheme, int16)
    widest = PACKED_LIMIT * (2 if int16 or prepacked else 1) // weights
    narrowest = (16 if int16 else 4) * PANEL  # In int16, the windows are rounded again for each span.
    if stationary:
        widest = min(widest, max(CACHE // 4 // weights, narrowest))
    span = _even_part(width, min(widest, GROUPED_SPAN) if grouped else widest, unit)
    reach, bands = inputs, span // unit if grouped else 1
    window *= bands
    if stationary and not (prepacked or int16) and tiles <= FEWEST_TILES and weights * span > CACHE // 4:
        # Packing is most of the work, so each part is used before it leaves the cache.
        span = _even_part(width, (4 if backward else 1) * PANEL, PANEL)
        reach = min(_even_part(inputs, min(CACHE // 4 // (scheme.packed_taps * span), DEPTH), LINE), inputs)
    # A block gets a small part of the cache: the weights and the maps that stream by need the rest.
    fitting = CACHE // 8 // (window + scheme.places_out * span)
    fewest = FEWEST_TILES * (2 if weights * span > 2 * CACHE else 1)
    if int16 and backward:  # The tiles are the depth of the weights' gradient, and a step takes two.
        fewest = (2 if scheme.winograd else 4) * FEWEST_TILES
        fitting = min(fitting, _deepest(scheme, int16))
    block = tiles if stationary else _even_part(tiles, max(fitting, fewest), ROWS)

    moving = 3.0 if scheme.winograd else 2.0  # cycles to read or write one vector of a tile
    reading = tiles * window * (1 if stationary else -(-width // span))
    writing = tiles * scheme.places_out * width
    multiplying = max(tiles, 4) * len(scheme.links) * (inputs + 4) * width / 2
    packing: float = (3 * len(scheme.taps) + 2 * scheme.packed_taps * scheme.winograd) * inputs * width
    if int16:
        depth = len(scheme.links) * inputs
        products = len(scheme.links) if scheme.winograd else scheme.places_out
        rounding = ROUNDING * tiles * (depth + 2 * LANES * products) * -(-width // span) * bands
        multiplying = max(tiles, 4) * (depth + 16 * products) * width / 2 / INT16_GAIN + rounding
        packing += ROUNDING * weights * width
    if prepacked:  # They come from memory while the multipliers work.
        packing = max(STREAMING * weights * width / (1 + int16) - multiplying, 0)
    cycles = (moving * (reading + writing) + multiplying + packing) / LANES
    cycles += WORTH_A_THREAD * (groups * splits > 1)
    return _Option(cycles, scheme, int16, groups, splits, unit, block, span, reach, bands * inputs)


def _layout(option: _Option, images: int, filters: Filters) -> Layout:
    scheme, block = option.scheme, option.block
    if scheme.winograd:  # [place, tile, channel]: each product reads one compact matrix.
        window_tile = _spread(round_up(option.seen))
        window_place = _spread(block * window_tile)
        windows = scheme.places_in * window_place
    else:  # [tile, place, channel] without gaps, so that neighbouring taps make one deep product.
        window_tile, window_place = _spread(scheme.places_in * option.seen + LANES), option.seen
        windows = block * window_tile
    result_tile = _spread(option.span)
    result_place = _spread(block * result_tile)
    packed = windows + scheme.places_out * result_place
    packed_size = -(-option.span // PANEL) * filters.packed_panel
    widths = round_up(option.seen), option.span
    runs = [max(RUN // (TILE * width), 1) if scheme.winograd else max(RUN // width, 8) for width in widths]
    strip_row = _spread(max((TILE * run + 2) * width for run, width in zip(runs, widths, strict=True)))
    tiles = images * scheme.rows.tiles * scheme.columns.tiles
    # With one block, the gradient is unpacked before the weights are packed.
    gradient = packed + packed_size * (block * option.groups < tiles)
    stage = gradient + packed_size
    strip = stage + filters.taps * STAGE_TAP * scheme.winograd
    left = strip + WINDOW * strip_row * scheme.winograd
    deepest, pairs = min(len(scheme.links) * filters.inputs, DEPTH), (block + 1) // 2 + 1
    left_tile, left_pair = _spread(deepest // 2 + LANES + 1), _spread(round_up(deepest, PANEL))
    right = left + max(block * left_tile, pairs * left_pair) * option.int16
    streams = right + pairs * PANEL * option.int16
    return Layout(
        tiles,
        option.groups,
        option.splits,
        option.unit,
        block,
        option.span,
        option.reach,
        window_tile,
        window_place,
        result_tile,
        result_place,
        window_run=runs[0],
        result_run=runs[1],
        strip_row=strip_row,
        results=windows,
        packed=packed,
        gradient=gradient,
        cleared=packed_size * (len(scheme.links) > scheme.packed_taps),
        stage=stage,
        strip=strip,
        streams=streams,
        scratch=streams + round_up(TABLE_FLOATS, LINE),
        int16=option.int16,
        weights_panel=filters.packed_panel,
        left=left,
        left_tile=left_tile,
        left_pair=left_pair,
        right=right,
    )


def _products(scheme: Scheme, filters: Filters, layout: Layout) -> list[list[int]]:
    """The links as matrix products: joined where they lie side by side, then cut where they are too deep."""
    joined: list[list[int]] = []
    may_join = not (layout.int16 and layout.cleared)  # Products that share a tap must share its scales.
    for link in scheme.links:
        window, weights = link.seen * layout.window_place, link.tap * filters.packed_tap
        if (
            may_join
            and joined
            and joined[-1][:3]
            == [
                window - joined[-1][3],
                weights - joined[-1][3] * PANEL,
                link.result,
            ]
        ):
            joined[-1][3] += layout.reach
        else:
            joined.append([window, weights, link.result, layout.reach])

    products: list[list[int]] = []
    unwritten = set(range(scheme.places_out))
    for window, weights, result, depth in joined:
        step = _even_part(depth, _deepest(scheme, layout.int16), 1)
        for k in range(0, depth, step):
            offsets = [window + k, weights + k * PANEL, result * layout.result_place]
            products.append([*offsets, min(step, depth - k), result not in unwritten, 0])
            unwritten.discard(result)
    # A product of no depth writes the zeros of pixels that a stride skips.
    return products + [[0, 0, result * layout.result_place, 0, False, 0] for result in unwritten]


def _deepest(scheme: Scheme, int16: int) -> int:
    """A longer vector is rounded more coarsely, and Winograd's last transform magnifies that."""
    return DEPTH // 2 if int16 and scheme.winograd else DEPTH


def _even_part(size: int, limit: int, multiple: int) -> int:
    """The length of the fewest equal parts of `size` within about `limit`, as a multiple."""
    parts = -(-size // max(limit // multiple * multiple, multiple))
    return round_up(-(-size // parts), multiple)


def _spread(floats: int) -> int:
    """The next stride with an odd number of cache lines."""
    return (-(-floats // LINE) | 1) * LINE


def _table(rows: list) -> torch.Tensor:
    return torch.tensor(rows, dtype=torch.int64, device="cpu")
