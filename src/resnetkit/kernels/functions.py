"""The kernels as autograd functions.

A layer's output travels as a pair: the `raw` map and the `coefficients` that normalise it. Whoever
reads the pair applies them, with the residual add and the activation. On the way back the reader returns,
for `raw`, the gradient g of the *normalised* map, and for `coefficients` the two sums over g that
batch norm needs. The layer that made the pair finishes the gradient as it reads g. Both are linear
in g, so autograd may add up the returns of several readers. The pair never leaves this package.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from resnetkit.kernels import batch_norm
from resnetkit.kernels.activations import IDENTITY, RELU, Activation
from resnetkit.kernels.batch_norm import CENTRE, SCALE, SHIFT, row
from resnetkit.kernels.convolution import NO_SOURCE, convolve
from resnetkit.kernels.launch import address
from resnetkit.kernels.layers import Norm
from resnetkit.kernels.maps import Kind, Sink, Source
from resnetkit.kernels.memory import new_map
from resnetkit.kernels.passes import read_into, write_from
from resnetkit.kernels.planning import Shape, plan
from resnetkit.kernels.pooling import pool
from resnetkit.kernels.processor import round_up
from resnetkit.kernels.schemes import Extent

_identities: dict[int, Tensor] = {}


def _identity(channels: int) -> Tensor:
    """Coefficients that change nothing. Jobs hold their address, so no thread may replace another's."""
    if channels not in _identities:
        coefficients = torch.zeros(4, round_up(channels), dtype=torch.float32, device="cpu")
        coefficients[SCALE] = 1
        _identities.setdefault(channels, coefficients)
    return _identities[channels]


def _dense(gradient: Tensor) -> Tensor:
    return gradient.contiguous(memory_format=torch.channels_last)


def _save(ctx: Any, *tensors: Tensor | None) -> None:
    ctx.save_for_backward(*tensors)
    ctx.layouts = [None if each is None else (each.shape, each.stride(), each.dtype) for each in tensors]


def _saved(ctx: Any) -> list[Any]:
    """The saved tensors, laid out as they were. A hook on saved tensors may hand back another layout."""
    tensors = list(ctx.saved_tensors)
    for index, (each, layout) in enumerate(zip(tensors, ctx.layouts, strict=True)):
        if layout and not (each.is_cpu and (each.shape, each.stride(), each.dtype) == layout):
            shape, strides, dtype = layout
            tensors[index] = torch.empty_strided(shape, strides, dtype=dtype, device="cpu").copy_(each)
    return tensors


def _refuse_double_backward() -> None:
    if torch.is_grad_enabled():
        raise RuntimeError(
            "An accelerated model has no second derivative: use the original for create_graph=True."
        )


def _source(
    data: Tensor,
    scale: int,
    shift: int,
    other: Tensor | None,
    centre: int,
    slope: int,
    activation: Activation,
) -> Source:
    """`data` is channels-last, or else a view whose pixels overlap."""
    _, channels, height, width = data.shape
    strides: tuple[int, ...] = width * channels, channels
    if not data.is_contiguous(memory_format=torch.channels_last):
        strides = data.stride()[2:]
    return Source(
        address(data), scale, shift, address(other), centre, slope, *activation, height, width, *strides
    )


def new_sink(data: Tensor | None, like: Tensor, sums: Tensor | None, *steps: Any) -> Sink:
    _, channels, height, width = like.shape
    return Sink(address(data), height, width, channels, address(sums), *steps)


class Input(NamedTuple):
    """`activation(raw * scale + shift + residual)`, and that map itself once it has been computed."""

    raw: Tensor
    coefficients: Tensor | None
    residual: Tensor | None
    activation: Activation
    computed: Tensor | None = None

    def source(self) -> Source:
        if self.computed is not None:
            return Input(self.computed, None, None, IDENTITY).source()
        identity = _identity(self.raw.shape[1])
        table = identity if self.coefficients is None else self.coefficients
        zeros, ones = row(identity, CENTRE), row(identity, SCALE)
        return _source(
            self.raw, row(table, SCALE), row(table, SHIFT), self.residual, zeros, ones, self.activation
        )

    def compute(self) -> Tensor:
        return read_into(new_map(*self.raw.shape), self.source())

    def gradient_sink(self, out: Tensor | None, extra: Tensor | None, sums: Tensor | None) -> Sink:
        """ReLU's slope shows in its result. Any other's needs what it was given."""
        before = self if self.activation == RELU else self._replace(computed=None)
        gate = before.source() if self.activation.curve else NO_SOURCE
        centred = (0, 0)
        if sums is not None and self.coefficients is not None:
            centred = address(self.raw), row(self.coefficients, CENTRE)
        return new_sink(
            out,
            self.raw,
            sums,
            Kind.GRADIENT,
            address(extra),
            gate.scale,
            gate.shift,
            *self.activation,
            gate.data,
            *centred,
        )


def _input_gradients(ctx: Any, gradient: Tensor | None, sums: Tensor | None) -> tuple[Tensor | None, ...]:
    """For the first four arguments of a function that reads an `Input`."""
    for_raw, _, for_residual = (gradient if needed else None for needed in ctx.needs_input_grad[:3])
    return for_raw, None if sums is None else batch_norm.as_gradient(sums), for_residual, None


def _raw_gradient(
    gradient: Tensor, raw: Tensor | None, coefficients: Tensor | None, sums: Tensor | None, channels: int
) -> tuple[Source, batch_norm.Gradients]:
    """Finish the gradient of a pair. `raw` is given if its own statistics normalised it."""
    table = _identity(gradient.shape[1]) if coefficients is None else coefficients
    count = 0 if raw is None else raw.numel() // raw.shape[1]
    found = batch_norm.differentiate(table, sums, channels, count)
    through_statistics = raw, row(table, CENTRE), address(found.slope)
    return _source(gradient, row(table, SCALE), address(found.offset), *through_statistics, IDENTITY), found


def _wanted(needs: tuple[bool, ...], *gradients: Tensor | None) -> list[Tensor | None]:
    return [gradient if needed else None for needed, gradient in zip(needs, gradients, strict=False)]


def new_output(shape: Shape, shrink: int = 1, dtype: torch.dtype = torch.float32) -> Tensor:
    sides = shape.rows.outputs // shrink, shape.columns.outputs // shrink
    return new_map(shape.images, round_up(shape.outputs), *sides, dtype=dtype)


def can_pool(shape: Shape, weight: Tensor) -> bool:
    """Whether each 2x2 window of the results lies whole in one tile."""
    even = shape.rows.outputs % 2 == shape.columns.outputs % 2 == 0
    forward = plan(shape, weight.stride(), False, torch.get_num_threads())
    return even and forward.filters.winograd != 0 and forward.rows.tile % 2 == 0


class Convolve(Function):
    """Reads an `Input` and makes a pair. With `keep`, also returns the input as a finished map.

    With `pooled`, a 2x2 max pool stands between the convolution and the batch norm. The full map and its
    gradient then never exist in memory.
    """

    @staticmethod
    def forward(
        ctx: Any,
        raw: Tensor,
        coefficients: Tensor | None,
        residual: Tensor | None,
        activation: Activation,
        weight: Tensor,
        bias: Tensor | None,
        gamma: Tensor | None,
        beta: Tensor | None,
        norm: Norm | None,
        shape: Shape,
        keep: bool,
        pooled: bool,
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        given = Input(raw, coefficients, residual, activation)
        if keep:
            given = Input(raw, coefficients, None, activation, given.compute())
        out = new_output(shape, 2 if pooled else 1)
        choices = new_output(shape, 2, torch.uint8) if pooled else None
        sums = batch_norm.new_sums(out.shape[1]) if batch_norm.uses_batch(norm) else None
        forward = plan(shape, weight.stride(), False, torch.get_num_threads())
        convolve(forward, given.source(), weight, new_sink(out, out, sums)._replace(choices=address(choices)))
        fitted = (
            None if norm is None and bias is None else batch_norm.fit(out, shape.outputs, bias, norm, sums)
        )

        ctx.set_materialize_grads(False)
        _save(ctx, raw, coefficients, given.computed, weight, None if sums is None else out, fitted, choices)
        ctx.activation, ctx.shape, ctx.out_shape = activation, shape, out.shape
        needs = ctx.needs_input_grad
        varying = (fitted, sums is not None or any(needs[5:8])), (given.computed, any(needs[:3]))
        ctx.mark_non_differentiable(
            *(tensor for tensor, varies in varying if tensor is not None and not varies)
        )
        return out, fitted, given.computed

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None, out_sums: Tensor | None, extra: Tensor | None) -> Any:
        _refuse_double_backward()
        raw, coefficients, computed, weight, out, fitted, choices = _saved(ctx)
        given, needs, threads = (
            Input(raw, coefficients, None, ctx.activation, computed),
            ctx.needs_input_grad,
            torch.get_num_threads(),
        )
        used = gradient is not None
        gradient = new_map(*ctx.out_shape).zero_() if gradient is None else _dense(gradient)
        source, found = _raw_gradient(gradient, out, fitted, out_sums, ctx.shape.outputs)
        if choices is not None:  # It needs an `other`. Without statistics, any will do: the slope is zero.
            source = source._replace(choices=address(choices), other=source.other or source.data)

        for_input = sums = for_weight = None
        if any(needs[:3]):
            for_input, extra = new_map(*raw.shape), None if extra is None else _dense(extra)
            sums = batch_norm.new_sums(raw.shape[1]) if needs[1] else None
            sink, partner = (
                given.gradient_sink(for_input, extra, sums),
                given.source() if needs[4] else NO_SOURCE,
            )
            for_weight = convolve(
                plan(ctx.shape, weight.stride(), True, threads), source, weight, sink, partner
            )
        elif needs[4]:
            forward = plan(ctx.shape, weight.stride(), False, threads)
            for_weight = convolve(forward, given.source(), weight, new_sink(None, gradient, None), source)
        for_parameters = _wanted(
            needs[4:8] if used else (False,) * 4, for_weight, found.bias, found.gamma, found.beta
        )
        return *_input_gradients(ctx, for_input, sums), *for_parameters, None, None, None, None


class Normalise(Function):
    """Makes a pair of a map that is already there."""

    @staticmethod
    def forward(
        ctx: Any, raw: Tensor, gamma: Tensor | None, beta: Tensor | None, norm: Norm, channels: int
    ) -> tuple[Tensor, Tensor]:
        sums = None
        if batch_norm.uses_batch(norm):
            sums = batch_norm.new_sums(raw.shape[1])
            write_from(raw, new_sink(None, raw, sums))
        fitted = batch_norm.fit(raw, channels, None, norm, sums)
        _save(ctx, None if sums is None else raw, fitted)
        ctx.channels = channels
        return raw.detach(), fitted

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, sums: Tensor) -> Any:
        _refuse_double_backward()
        gradient = _dense(gradient)
        raw, fitted = _saved(ctx)
        source, found = _raw_gradient(gradient, raw, fitted, sums, ctx.channels)
        for_raw = read_into(new_map(*gradient.shape), source) if ctx.needs_input_grad[0] else None
        return *_wanted(ctx.needs_input_grad, for_raw, found.gamma, found.beta), None, None


class Compute(Function):
    """Reads an `Input` into a finished map."""

    @staticmethod
    def forward(
        ctx: Any, raw: Tensor, coefficients: Tensor | None, residual: Tensor | None, activation: Activation
    ) -> Tensor:
        out = Input(raw, coefficients, residual, activation).compute()
        needs_raw = ctx.needs_input_grad[1] or activation not in (IDENTITY, RELU)
        _save(ctx, raw if needs_raw else None, coefficients, out if activation == RELU else None)
        ctx.activation = activation
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        _refuse_double_backward()
        raw, coefficients, out = _saved(ctx)
        gradient = _dense(gradient)
        given = Input(gradient if raw is None else raw, coefficients, None, ctx.activation, out)
        sums = batch_norm.new_sums(raw.shape[1]) if ctx.needs_input_grad[1] else None
        gated = new_map(*gradient.shape) if given.activation.curve else None
        if gated is not None or sums is not None:
            write_from(gradient, given.gradient_sink(gated, None, sums))
        return _input_gradients(ctx, gradient if gated is None else gated, sums)


class Pool(Function):
    """Picks the raw values that are largest once normalised. The pair's coefficients pass around it."""

    @staticmethod
    def forward(ctx: Any, raw: Tensor, coefficients: Tensor | None, extents: tuple[Extent, Extent]) -> Tensor:
        shape = raw.shape[0], raw.shape[1], extents[0].outputs, extents[1].outputs
        pooled, choices = new_map(*shape), new_map(*shape, dtype=torch.uint8)
        pool(extents, raw, pooled, choices, Input(raw, coefficients, None, IDENTITY).source().scale)
        _save(ctx, choices)
        ctx.extents, ctx.shape = extents, raw.shape
        return pooled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        _refuse_double_backward()
        full = new_map(*ctx.shape)
        pool(ctx.extents, full, _dense(gradient), _saved(ctx)[0], backward=True)
        return full, None, None
