"""Plain passes over a map, for a source or a sink that has no convolution to ride on."""

from typing import Any, NamedTuple

import torch

from resnetkit.kernels.launch import address, kernel, portion
from resnetkit.kernels.maps import Run, Sink, Source, Strip, read_pixels, write_pixels
from resnetkit.kernels.processor import RUN

# Below this many floats, waking a thread costs more than it saves.
FLOATS_PER_THREAD = 16_384


def shares_for(tensor: torch.Tensor) -> int:
    return max(1, min(torch.get_num_threads(), tensor.numel() // FLOATS_PER_THREAD))


class Reading(NamedTuple):
    source: Source
    out: int
    lines: int
    shares: int


@kernel(Reading)
def reading_kernel(jobs: Any, share: int) -> None:
    source, out, lines, shares = jobs[0]
    longest = max(RUN // source.pixel, 4)
    first, end = portion(lines, shares, share)
    for line in range(first, end):
        image, y = divmod(line, source.height)
        for x in range(0, source.width, longest):
            run = Run(image, y, x, 1, min(longest, source.width - x), 0, source.pixel)
            read_pixels(source, run, Strip(out + line * source.row + x * source.pixel, 0, source.pixel))


def read_into(out: torch.Tensor, source: Source) -> torch.Tensor:
    """Compute the whole source. `out` may be its own data."""
    shares = shares_for(out)
    reading_kernel(Reading(source, address(out), len(out) * source.height, shares), shares)
    return out


class Writing(NamedTuple):
    sink: Sink
    data: int
    lines: int
    shares: int


@kernel(Writing)
def writing_kernel(jobs: Any, share: int) -> None:
    sink, data, lines, shares = jobs[0]
    longest = max(RUN // sink.channels, 4)
    first, end = portion(lines, shares, share)
    for line in range(first, end):
        image, y = divmod(line, sink.height)
        for x in range(0, sink.width, longest):
            run = Run(image, y, x, 1, min(longest, sink.width - x), 0, sink.channels)
            write_pixels(
                sink, run, Strip(data + (line * sink.width + x) * sink.channels, 0, sink.channels), share
            )


def write_from(data: torch.Tensor, sink: Sink) -> None:
    """Hand a whole map to the sink."""
    shares = shares_for(data)
    writing_kernel(Writing(sink, address(data), len(data) * sink.height, shares), shares)
