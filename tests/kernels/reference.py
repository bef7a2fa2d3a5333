"""Compares an accelerated model with the same model in float64 PyTorch.

A value within rounding of zero can fall on either side of a ReLU, and one such flip outweighs all
rounding errors in a gradient. So the reference takes the kernels' ReLU and pool decisions, and the
comparison fails if more than 0.01% of them differ from its own.
"""

import copy
from unittest import mock

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from resnetkit.acceleration import rewriting
from resnetkit.acceleration.operations import Kind
from resnetkit.kernels import functions, operators
from resnetkit.kernels.activations import RELU
from resnetkit.kernels.convolution import convolution_kernel
from resnetkit.kernels.finishing import FinishedConvolution
from resnetkit.kernels.pending import tensor
from resnetkit.kernels.schemes import Extent
from tests.kernels.recording import rewritten

TOLERANCE = 1e-4


def error(value, reference):
    return float((value.detach().double() - reference.detach()).norm() / (reference.detach().norm() + 1e-30))


class Decisions(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.gates, self.choices = [], []
        self.differing = self.total = 0

    def record(self, model, x, on_kernels):
        def activate(value, activation, original=operators.activate):
            result = original(value, activation)
            with torch.no_grad():
                self.gates += [tensor(copy.copy(result)) > 0] * (activation == RELU)
            return result

        def finished(layer, *args, original=FinishedConvolution.apply):
            gates, result = len(self.gates), original(layer, *args)
            if layer.activated and len(self.gates) == gates:
                self.gates.append(tensor(copy.copy(result)) > 0)
            return result

        def pool(extents, full, pooled, choices, *args, original=functions.pool):
            original(extents, full, pooled, choices, *args)
            if extents[0].kernel * extents[1].kernel > 1:
                self.choices.append((extents, choices.long()))

        def new_map(*shape, original=functions.new_map, **options):
            maps.append(original(*shape, **options))
            return maps[-1]

        def convolve(plan, source, weight, sink, original=functions.convolve):
            original(plan, source, weight, sink)
            if sink.choices:
                extents = [Extent(2 * side, 2, 2, 0) for side in (sink.height, sink.width)]
                self.choices.append((extents, maps[-1].long()))

        maps, spies = [], {"pool": pool, "new_map": new_map, "convolve": convolve}
        with (
            mock.patch.object(operators, "activate", activate),
            mock.patch.dict(rewriting._OPERATORS, {Kind.ACTIVATION: activate}),
            mock.patch.multiple(functions, **spies),
            mock.patch.object(FinishedConvolution, "apply", finished),
        ):
            return on_kernels(model, x)(x)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (functional.relu, torch.relu):
            ours = args[0] * self.gates.pop(0)
            own = args[0].clamp(min=0)
        elif function is functional.max_pool2d and args[1] != (1, 1):
            ours, own = self.picked(args[0], *self.choices.pop(0)), function(*args, **kwargs)
        else:
            return function(*args, **kwargs or {})
        self.differing += int((ours != own).sum())
        self.total += own.numel()
        return ours

    @staticmethod
    def picked(x, extents, choices):
        (rows, columns), choices = extents, choices[:, : x.shape[1]]
        y = torch.arange(rows.outputs)[:, None] * rows.stride - rows.padding + choices // columns.kernel
        left = torch.arange(columns.outputs) * columns.stride - columns.padding + choices % columns.kernel
        return x.flatten(2).gather(2, (y * columns.size + left).flatten(2)).view(choices.shape)


def assert_matches_float64(model, x, ran=convolution_kernel, cancelled=(), on_kernels=rewritten):
    """Outputs, every gradient and every buffer. `cancelled` names parameters whose gradient is zero."""
    reference, exact = copy.deepcopy(model).double(), x.detach().double().requires_grad_(x.requires_grad)
    launches, decisions = ran.launches, Decisions()
    ours = decisions.record(model, x, on_kernels)
    assert ran.launches > launches
    with decisions:
        expected = reference(exact)
    assert decisions.differing <= 1e-4 * decisions.total
    assert ours.shape == expected.shape
    assert error(ours, expected) < TOLERANCE
    for (name, buffer), exact_buffer in zip(model.named_buffers(), reference.buffers(), strict=True):
        assert error(buffer, exact_buffer.double()) < TOLERANCE, name

    assert ours.requires_grad == expected.requires_grad
    if not expected.requires_grad:
        return
    gradient = torch.randn(ours.shape)
    ours.backward(gradient)
    expected.backward(gradient.double())
    leaves = [("input", x), *model.named_parameters()]
    for (name, leaf), exact_leaf in zip(leaves, [exact, *reference.parameters()], strict=True):
        if exact_leaf.grad is None:
            assert leaf.grad is None, name
        elif name in cancelled:
            assert leaf.grad.norm() < TOLERANCE * gradient.norm(), name
        else:
            assert error(leaf.grad, exact_leaf.grad) < TOLERANCE, name


def randomised(model):
    """Batch norms far from their defaults, with scales of both signs."""
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            if norm.affine:
                norm.weight.data.uniform_(0.5, 1.5).mul_(torch.randn(norm.num_features).sign())
                norm.bias.data.normal_(0, 0.3)
            if norm.track_running_stats:
                norm.running_mean.normal_(0, 0.3)
                norm.running_var.uniform_(0.5, 2)
    return model
