"""Show what share of the processor's measured peak the convolution kernel reaches, layer by layer.

    python benchmarks/peak.py

The peak is the rate of the matrix kernel on all threads, with its operands in the first-level cache. A
layer's rate counts the multiplications that it really does, over all its time, transforms and batch norm
included. "As direct" is the rate that a direct convolution would need to match the forward and backward pass.
"""

from typing import NamedTuple
from unittest import mock

import torch
from timing import heading, row, seconds, taking_turns
from torch import nn

from resnetkit.kernels import functions, operators
from resnetkit.kernels.launch import address, kernel
from resnetkit.kernels.matmul import Left, Panel, Span, matmul
from resnetkit.kernels.processor import PANEL, ROWS
from resnetkit.support.allocator import keep_freed_memory

DEPTH, REPEATS, STRIDE = 128, 50_000, 2**15
# batch, inputs, outputs, side, kernel, stride
LAYERS = [
    (128, 16, 16, 32, 3, 1),
    (128, 32, 32, 16, 3, 1),
    (32, 64, 64, 56, 3, 1),
    (32, 256, 256, 14, 3, 1),
    (32, 512, 512, 7, 3, 1),
    (1, 512, 512, 7, 3, 1),
    (32, 128, 256, 28, 3, 2),
    (32, 64, 256, 56, 1, 1),
    (32, 1024, 256, 14, 1, 1),
]


class Spin(NamedTuple):
    memory: int


def spin(jobs, share):
    a = jobs[0].memory + share * STRIDE
    b, c = a + STRIDE // 4, a + STRIDE // 2
    for _ in range(REPEATS):
        matmul(
            Left(a, DEPTH, 1), Panel(b, PANEL), Panel(c, PANEL), 2 * ROWS, PANEL, DEPTH, False, b, Span(0, 0)
        )


def peak():
    threads = torch.get_num_threads()
    memory, spinning = torch.zeros(threads * STRIDE), kernel(Spin)(spin)
    time = taking_turns({"spin": lambda: spinning(Spin(address(memory)), threads)}, 5)["spin"]
    return 2 * threads * REPEATS * 2 * ROWS * PANEL * DEPTH / time


def passes(batch, inputs, outputs, side, size, stride):
    """For the forward and the backward pass: the plan and the fewest seconds."""
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False).to(
        memory_format=torch.channels_last
    )
    images = torch.randn(batch, inputs, side, side)
    x, calls = operators.relu(operators.batch_norm(images, nn.BatchNorm2d(inputs))), []
    leaves = x.raw.requires_grad_(), x.coefficients, layer.weight

    def convolve(plan, *rest, original=functions.convolve):
        results = []
        calls.append((plan, seconds(lambda: results.append(original(plan, *rest)))))
        return results[0]

    with mock.patch.object(functions, "convolve", convolve):
        for _ in range(8):
            y = operators.convolution(x, layer, nn.BatchNorm2d(outputs))
            torch.autograd.grad(y.raw, leaves, torch.ones_like(y.raw))
    return [(calls[first][0], min(time for _, time in calls[first::2])) for first in (0, 1)]


def operations(plan):
    return 2 * plan.layout.tiles * plan.multiplications * plan.filters.inputs * plan.filters.outputs


def main():
    keep_freed_memory()
    best = peak()
    heading(
        "Layer", "Side, batch", "Scheme", f"Forward, of {best / 1e9:.0f} GFLOP/s", "Backward", "As direct"
    )
    for batch, inputs, outputs, side, size, stride in LAYERS:
        (forward, there), (backward, back) = passes(batch, inputs, outputs, side, size, stride)
        direct = 3 * 2 * batch * inputs * outputs * (side // stride * size) ** 2 / (there + back)
        name = f"{size}x{size}, {inputs} to {outputs}" + f", stride {stride}" * (stride > 1)
        shares = operations(forward) / there, 2 * operations(backward) / back, direct
        scheme = "Winograd" if forward.filters.winograd else "direct"
        row(name, f"{side}, {batch}", scheme, *(f"{share / best:.0%}" for share in shares))


if __name__ == "__main__":
    main()
