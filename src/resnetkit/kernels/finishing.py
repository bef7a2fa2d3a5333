"""A convolution with all that follows it in one pass, for calls that need no gradient."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from resnetkit.kernels import operators
from resnetkit.kernels.batch_norm import SCALE, SHIFT, prepare_fit, row, uses_batch
from resnetkit.kernels.checks import checked_convolution
from resnetkit.kernels.convolution import convolution_kernel, prepare_convolution
from resnetkit.kernels.functions import Input, new_output, new_sink
from resnetkit.kernels.launch import Launch, address
from resnetkit.kernels.maps import Kind
from resnetkit.kernels.memory import new_map, scratch_memory
from resnetkit.kernels.pending import Pending, laid_out, pending, tensor
from resnetkit.kernels.planning import Plan, plan

_VARYING = [convolution_kernel.place(path) for path in ("source.data", "sink.extra", "sink.data", "scratch")]


class _Call(NamedTuple):
    """A call's launches, and all that they take for granted."""

    settings: tuple
    tensors: list[Tensor]  # aliases, which also keep that memory from being reused
    fitting: Launch
    convolving: Launch
    plan: Plan
    coefficients: Tensor
    shape: torch.Size
    channels: int


def _untouched(value: Any) -> bool:
    return type(value) is Pending and value.tensor is None and value.plain


class FinishedConvolution:
    """`relu?(norm(layer(value)) + shortcut)`, at one place in a model.

    For one picture, checking a layer and describing its job in Python would take a fifth of the
    time. So a call that is like the last one runs that one's jobs again, on its own maps. The jobs
    hold only addresses: the parameters' values are read anew each time.
    """

    def __init__(self, layer: nn.Conv2d, norm: nn.BatchNorm2d | None, activated: bool) -> None:
        self.layer, self.norm, self.activated = layer, norm, activated
        self.last: _Call | None = None

    def apply(self, value: Any, shortcut: Any, keep: bool) -> Any:
        """`shortcut` may be None. Set `keep` if others will read `value` too."""
        if not torch.is_grad_enabled() and not uses_batch(self.norm):
            result = self._again(value, shortcut) or self._anew(value, shortcut)
            if result is not None:
                return result
        unfinished = operators.convolution(value, self.layer, self.norm, keep)
        unfinished = unfinished if shortcut is None else operators.add(unfinished, shortcut)
        return operators.relu(unfinished) if self.activated else unfinished

    def _assumptions(self, value: Any, shortcut: Any) -> tuple[tuple, list[Tensor]] | None:
        """What a call's jobs depend on. None unless its maps come straight from the kernels."""
        if not _untouched(value) or not (shortcut is None or _untouched(shortcut)):
            return None
        layer, norm = self.layer, self.norm
        tensors = [layer.weight, layer.bias]
        if norm is not None:
            tensors += norm.weight, norm.bias, norm.running_mean, norm.running_var
        shapes = value.shape, shortcut and shortcut.shape, [t is None for t in tensors]
        settings = *shapes, layer.stride, layer.padding, norm and norm.eps, torch.get_num_threads()
        return settings, [t for t in tensors if t is not None]

    def _again(self, value: Any, shortcut: Any) -> Pending | None:
        last, assumed = self.last, self._assumptions(value, shortcut)
        if last is None or assumed is None or assumed[0] != last.settings:
            return None
        if not all(map(Tensor.is_set_to, assumed[1], last.tensors)):
            return None
        out = new_map(*last.shape)
        memory = value.raw, shortcut and shortcut.raw, out, scratch_memory(last.plan.scratch)
        last.fitting.run()
        last.convolving.changed(_VARYING, *map(address, memory)).run()
        return Pending(out, last.channels)

    def _anew(self, value: Any, shortcut: Any) -> Pending | None:
        assumed = self._assumptions(value, shortcut)
        residual = shortcut if shortcut is None or _untouched(shortcut) else pending(tensor(shortcut))
        if (checked := checked_convolution(value, self.layer, self.norm)) is None:
            return None
        x, weight, bias, shape = checked
        out = new_output(shape)
        result = Pending(out, shape.outputs)
        if shortcut is not None and (residual is None or residual.shape != result.shape):
            return None
        given = Input(*(x if x.residual is None else laid_out(tensor(x))).parts)

        coefficients, fitting = prepare_fit(out, shape.outputs, bias, self.norm, None)
        steps = address(residual.raw) if residual else 0, row(coefficients, SCALE), row(coefficients, SHIFT)
        sink = new_sink(out, out, None, Kind.FINISHED, *steps, self.activated)
        forward = plan(shape, weight.stride(), False, torch.get_num_threads())
        convolving = prepare_convolution(forward, given.source(), weight, sink)
        fitting.run()
        convolving.run()
        if assumed is not None and weight is assumed[1][0]:
            aliases = [t.detach() for t in assumed[1]]
            self.last = _Call(
                assumed[0], aliases, fitting, convolving, forward, coefficients, out.shape, shape.outputs
            )
        return result
