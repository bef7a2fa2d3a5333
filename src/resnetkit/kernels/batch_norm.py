"""Batch norm's arithmetic per channel: from sums to coefficients, forward and back."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from resnetkit.kernels.launch import Launch, address, kernel
from resnetkit.kernels.layers import Norm
from resnetkit.kernels.simd import doubles, floats

# Rows of a layer's coefficients [5, channels]. Its output is `raw * scale + shift`. The mean of `raw` is
# `centre + remainder`: one float32 is too coarse for the gradient where the mean is far from zero.
SCALE, SHIFT, CENTRE, REMAINDER, INVERSE_DEVIATION = _ROWS = range(5)
# Rows of their gradient, which carries these sums over the output's gradient g back to the layer.
TOTAL, PRODUCTS = range(2)  # sum(g) and sum(g * (raw - centre))


def row(table: Tensor, index: int) -> int:
    return address(table) + index * table.shape[1]


def uses_batch(norm: Norm | None) -> bool:
    return norm is not None and norm.training


class Fitting(NamedTuple):
    coefficients: int
    stride: int
    channels: int
    bias: int  # the convolution's
    sums: int  # float64 [shares, 2, stride], or 0 to use the running statistics
    shares: int
    pixels: int
    gamma: int = 0
    beta: int = 0
    running_mean: int = 0
    running_variance: int = 0
    momentum: float = 0.0
    epsilon: float = 0.0


@kernel(Fitting)
def fitting_kernel(jobs: Any, _: int) -> None:
    job = jobs[0]
    out, sums = floats(job.coefficients), doubles(job.sums)
    means, variances = floats(job.running_mean), floats(job.running_variance)
    momentum = job.momentum
    for c in range(job.channels):
        bias = floats(job.bias)[c] if job.bias else 0.0
        if job.sums:
            total = squares = 0.0
            for share in range(job.shares):
                total += sums[2 * share * job.stride + c]
                squares += sums[(2 * share + 1) * job.stride + c]
            centre = total / job.pixels
            variance = abs(squares / job.pixels - centre * centre)
            if job.running_mean:
                means[c] += momentum * (centre + bias - means[c])
                variances[c] += momentum * (variance * job.pixels / (job.pixels - 1) - variances[c])
        elif job.running_mean:
            centre, variance = means[c] - bias, variances[c]
        else:
            centre, variance = -bias, 1.0
        inverse = 1 / math.sqrt(variance + job.epsilon)
        out[SCALE * job.stride + c] = inverse * (floats(job.gamma)[c] if job.gamma else 1.0)
        beta = floats(job.beta)[c] if job.beta else 0.0
        out[SHIFT * job.stride + c] = beta - centre * out[SCALE * job.stride + c]
        out[CENTRE * job.stride + c] = centre
        out[REMAINDER * job.stride + c] = centre - out[CENTRE * job.stride + c]
        out[INVERSE_DEVIATION * job.stride + c] = inverse


def prepare_fit(
    raw: Tensor, channels: int, bias: Tensor | None, norm: Norm | None, sums: Tensor | None
) -> tuple[Tensor, Launch]:
    """The coefficients that apply `bias` and then `norm` to `raw`, and the launch that fills them in."""
    stride = raw.shape[1]
    coefficients = raw.new_zeros(len(_ROWS), stride)
    shares, count = 0 if sums is None else sums.shape[0], raw.numel() // stride
    job: tuple = address(coefficients), stride, channels, address(bias), address(sums), shares, count
    if norm is not None:
        vectors = norm.weight, norm.bias, norm.running_mean, norm.running_var
        job += (*map(address, vectors), norm.momentum, norm.eps)
    return coefficients, fitting_kernel.prepare(Fitting(*job))


def fit(raw: Tensor, channels: int, bias: Tensor | None, norm: Norm | None, sums: Tensor | None) -> Tensor:
    """Those coefficients. In training, also updates the running statistics."""
    coefficients, launch = prepare_fit(raw, channels, bias, norm, sums)
    launch.run()
    return coefficients


class Gradients(NamedTuple):
    """The parameters' gradients, and that of `raw`: `g * scale + (raw - centre) * slope + offset`."""

    slope: Tensor
    offset: Tensor
    bias: Tensor
    gamma: Tensor
    beta: Tensor


class Differentiating(NamedTuple):
    coefficients: int
    sums: int
    out: int  # [5, stride], in the order of `Gradients`
    stride: int
    pixels: int  # 0 if the statistics did not come from the batch


@kernel(Differentiating)
def differentiating_kernel(jobs: Any, _: int) -> None:
    job = jobs[0]
    coefficients, sums, out, stride = floats(job.coefficients), floats(job.sums), floats(job.out), job.stride
    for c in range(stride):
        scale, inverse = coefficients[SCALE * stride + c], coefficients[INVERSE_DEVIATION * stride + c]
        total = sums[TOTAL * stride + c]
        products = sums[PRODUCTS * stride + c] - total * coefficients[REMAINDER * stride + c]
        if job.pixels:
            out[c] = -scale / job.pixels * inverse * inverse * products
            out[stride + c] = -scale / job.pixels * total - out[c] * coefficients[REMAINDER * stride + c]
        else:
            out[2 * stride + c] = scale * total
        out[3 * stride + c] = products * inverse
        out[4 * stride + c] = total


def differentiate(coefficients: Tensor, sums: Tensor | None, channels: int, count: int) -> Gradients:
    stride = coefficients.shape[1]
    out = coefficients.new_zeros(len(Gradients._fields), stride)
    if sums is not None:
        differentiating_kernel(
            Differentiating(address(coefficients), address(sums), address(out), stride, count)
        )
    return Gradients(*(out if channels == stride else out[:, :channels]).unbind())


def new_sums(channels: int) -> Tensor:
    return torch.zeros(torch.get_num_threads(), 2, channels, dtype=torch.float64, device="cpu")


class Adding(NamedTuple):
    sums: int
    shares: int
    length: int
    out: int


@kernel(Adding)
def adding_kernel(jobs: Any, _: int) -> None:
    job = jobs[0]
    for i in range(job.length):
        total = 0.0
        for share in range(job.shares):
            total += doubles(job.sums)[share * job.length + i]
        floats(job.out)[i] = total


def as_gradient(sums: Tensor) -> Tensor:
    """The threads' sums, added up and shaped as the gradient of a layer's coefficients."""
    shares, rows, channels = sums.shape
    gradient = sums.new_zeros(len(_ROWS), channels, dtype=torch.float32)
    adding_kernel(Adding(address(sums), shares, rows * channels, address(gradient)))
    return gradient
