"""A convolution with all that follows it in one pass, for calls that need no gradient."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from resnetkit.kernels import operators
from resnetkit.kernels.activations import RELU, Curve
from resnetkit.kernels.batch_norm import SCALE, SHIFT, prepare_fit, row
from resnetkit.kernels.checks import checked_convolution
from resnetkit.kernels.constants import constants
from resnetkit.kernels.convolution import convolution_kernel, prepare_convolution
from resnetkit.kernels.folding import Fold
from resnetkit.kernels.functions import Input, new_output, new_sink
from resnetkit.kernels.launch import Launch, address
from resnetkit.kernels.layers import Conv, Norm
from resnetkit.kernels.maps import Kind
from resnetkit.kernels.memory import new_map, scratch_memory
from resnetkit.kernels.pending import Pending, laid_out, pending, readable, tensor
from resnetkit.kernels.planning import Plan, plan

_VARYING = [convolution_kernel.place(path) for path in ("source.data", "sink.extra", "sink.data", "scratch")]


class _Call(NamedTuple):
    """A call's launches, and all that they take for granted."""

    shapes: tuple
    settings: list | None  # None if they cannot change
    fitting: Launch | None  # None if the coefficients are made of constants
    convolving: Launch
    plan: Plan
    coefficients: Tensor
    shape: torch.Size
    channels: int
    fold: Fold | None


def _finished(value: Any) -> bool:
    """Whether at most an activation is still to come."""
    return type(value) is Pending and value.tensor is value.coefficients is value.residual is None


def _untouched(value: Any) -> bool:
    return _finished(value) and not value.activation.curve


def _needs_gradient(*values: Any) -> bool:
    parts = (part for value in values for part in (value.parts if type(value) is Pending else (value,)))
    return any(isinstance(part, Tensor) and part.requires_grad for part in parts)


def _identity(x: Tensor) -> Any:
    constant = constants.get(id(x))
    return constant.number if constant else (x.data_ptr(), x.shape, x.stride(), x.dtype)


def _shapes(value: Any, shortcut: Any, fold: Fold | None) -> tuple | None:
    """What a call's jobs depend on besides its layers, if its maps come straight from the kernels."""
    if not (readable(value) if fold else _finished(value)) or not (shortcut is None or _untouched(shortcut)):
        return None
    return value.shape, fold or value.activation, shortcut and shortcut.shape, torch.get_num_threads()


def _settings(layer: Conv, norm: Norm | None) -> list:
    return [_identity(each) if isinstance(each, Tensor) else each for each in (*layer, *(norm or ()))]


class FinishedConvolution:
    """`relu?(norm(layer(value)) + shortcut)`, at one place in a graph. The norm is not in training.

    For one picture, checking a layer and describing its job in Python would take a fifth of the
    time. So a call that is like the last one runs that one's jobs again, on its own maps. The jobs
    hold only addresses: the parameters' values are read anew each time, unless they are constants.
    """

    def __init__(self, activated: bool, fixed: bool = False) -> None:
        """Set `fixed` if every call will have the same layer and norm."""
        self.activated, self.fixed = activated, fixed
        self.last: _Call | None = None

    def apply(self, value: Any, layer: Conv, norm: Norm | None, shortcut: Any, keep: bool) -> Any:
        """`shortcut` may be None. Set `keep` if others will read `value` too."""
        if not (torch.is_grad_enabled() and _needs_gradient(value, shortcut, *layer, *(norm or ()))):
            result = self._again(value, layer, norm, shortcut) or self._anew(value, layer, norm, shortcut)
            if result is not None:
                return result
        unfinished = operators.convolution(value, layer, norm, keep)
        unfinished = unfinished if shortcut is None else operators.add(unfinished, shortcut)
        return operators.activate(unfinished, RELU) if self.activated else unfinished

    def _again(self, value: Any, layer: Conv, norm: Norm | None, shortcut: Any) -> Pending | None:
        last = self.last
        if last is None or _shapes(value, shortcut, last.fold) != last.shapes:
            return None
        if last.settings and _settings(layer, norm) != last.settings:
            return None
        out = new_map(*last.shape)
        raw = last.fold(value) if last.fold else value.raw
        memory = raw, shortcut and shortcut.raw, out, scratch_memory(last.plan.scratch)
        if last.fitting:
            last.fitting.run()
        last.convolving.changed(_VARYING, *map(address, memory)).run()
        return Pending(out, last.channels)

    def _anew(self, value: Any, layer: Conv, norm: Norm | None, shortcut: Any) -> Pending | None:
        residual = shortcut if shortcut is None or _untouched(shortcut) else pending(tensor(shortcut))
        if (checked := checked_convolution(value, layer, norm)) is None:
            return None
        x, weight, bias, shape, fold = checked
        shapes = _shapes(value, shortcut, fold)
        out = new_output(shape)
        result = Pending(out, shape.outputs)
        if shortcut is not None and (residual is None or residual.shape != result.shape):
            return None
        given = Input(*(x if x.residual is None else laid_out(tensor(x))).parts)

        coefficients, fitting = prepare_fit(out, shape.outputs, bias, norm, None)
        steps = address(residual.raw) if residual else 0, row(coefficients, SCALE), row(coefficients, SHIFT)
        sink = new_sink(out, out, None, Kind.FINISHED, *steps, Curve.RELU * self.activated)
        constant = constants.get(id(layer.weight))
        forward = plan(shape, weight.stride(), False, torch.get_num_threads(), constant is not None)
        lasting = forward.prepacked or weight is layer.weight
        if constant and forward.prepacked:
            weight = constant.packed_for(forward, weight)
        convolving = prepare_convolution(forward, given.source(), weight, sink)
        fitting.run()
        convolving.run()
        if shapes is not None and lasting:
            folded = all(id(each) in constants for each in (bias, *(norm or ())) if isinstance(each, Tensor))
            settings = None if self.fixed and constant and folded else _settings(layer, norm)
            launches = None if folded else fitting, convolving
            self.last = _Call(
                shapes, settings, *launches, forward, coefficients, out.shape, shape.outputs, fold
            )
        return result
