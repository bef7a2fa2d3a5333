"""Plain passes over a map, for a source or a sink that has no convolution to ride on."""

from typing import Any, NamedTuple

import torch

from resnetkit.kernels.activations import Curve
from resnetkit.kernels.launch import address, helper, kernel, portion, subroutine
from resnetkit.kernels.maps import (
    Scanline,
    Sink,
    Source,
    Strip,
    activate_pixels,
    gate_pixels,
    read_pixels,
    write_pixels,
)
from resnetkit.kernels.processor import RUN

# Below this many floats, waking a thread costs more than it saves.
FLOATS_PER_THREAD = 16_384


def shares_for(tensor: torch.Tensor) -> int:
    return max(1, min(torch.get_num_threads(), tensor.numel() // FLOATS_PER_THREAD))


@subroutine
def read_run(source: Source, run: Scanline, strip: Strip) -> None:
    read_pixels(source, run, strip)
    if source.curve > Curve.RELU:
        activate_pixels(source, run, strip)


@subroutine
def write_run(sink: Sink, run: Scanline, strip: Strip, share: int) -> None:
    if sink.curve > Curve.RELU:  # The strip may be the caller's gradient, so the sink's map takes its place.
        pixel = (run.image * sink.height + run.top) * sink.width + run.left
        gated = Strip(sink.data + pixel * sink.channels + run.channel, 0, run.step * sink.channels)
        gate_pixels(sink, run, strip, gated)
        strip = gated
    write_pixels(sink, run, strip, share)


@helper
def run_length(channels: int) -> int:
    return max(RUN // channels, 4)


@helper
def _run_at(line: int, x: int, height: int, width: int, channels: int, whole: int) -> tuple[Scanline, Strip]:
    """The run that starts at a pixel of a line, and where it lies in a whole map of that shape."""
    image, y = divmod(line, height)
    run = Scanline(image, y, x, 1, min(run_length(channels), width - x), 0, channels)
    return run, Strip(whole + (line * width + x) * channels, 0, channels)


class Reading(NamedTuple):
    source: Source
    out: int
    lines: int
    shares: int


@kernel(Reading)
def reading_kernel(jobs: Any, share: int) -> None:
    source, out, lines, shares = jobs[0]
    for line in range(*portion(lines, shares, share)):
        for x in range(0, source.width, run_length(source.pixel)):
            run, strip = _run_at(line, x, source.height, source.width, source.pixel, out)
            read_run(source, run, strip)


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
    for line in range(*portion(lines, shares, share)):
        for x in range(0, sink.width, run_length(sink.channels)):
            run, strip = _run_at(line, x, sink.height, sink.width, sink.channels, data)
            write_run(sink, run, strip, share)


def write_from(data: torch.Tensor, sink: Sink) -> None:
    """Hand a whole map to the sink."""
    shares = shares_for(data)
    writing_kernel(Writing(sink, address(data), len(data) * sink.height, shares), shares)
