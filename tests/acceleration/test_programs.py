"""Random programs, made of the things that people do in a forward pass, against float64 PyTorch.

RESNETKIT_PROGRAMS=500 tries more of them.
"""

import copy
import os
import random
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from timm.layers import BatchNormAct2d, StdConv2d
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import weight_norm
from torch.utils.checkpoint import checkpoint
from torchvision.ops import FrozenBatchNorm2d

import resnetkit as rk
from tests.kernels.reference import randomised


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def frozen(m, a, b):
    with torch.no_grad():
        return m.norm(m.conv(a)) + b


def written_without_gradient(m, a, b):
    y = m.conv(a)
    with torch.no_grad():
        y += b
    return y


def residual(m, a, b):
    y = m.norm(m.conv(a))
    y += b
    return F.relu(y, inplace=True)


def written_through_a_view(m, a, b):
    y = m.conv(a)
    y[:, 1:3].mul_(-2)
    y[0, 0] = 1
    return y


def shortcut_written_later(m, a, b):
    shortcut = b * 2
    y = m.norm(m.conv(a)) + shortcut
    shortcut.zero_()
    return y + shortcut


def alias_written(m, a, b):
    y = alias = m.norm(m.conv(a))
    y += b
    return alias * 1.5


def pooled_then_written(m, a, b):
    return F.max_pool2d(m.conv(a).relu(), 3, 1, 1).sub_(0.5)


def halved(m, a, b):
    return F.interpolate(m.norm(F.max_pool2d(m.conv(a), 2)), a.shape[2:])


def gated(m, a, b):
    y = m.norm(m.conv(a))
    return y * m.point(y.mean((2, 3), keepdim=True)).sigmoid()


def counted(m, a, b):
    m.calls += 1
    return m.conv(a) / m.calls


def kept(m, a, b):
    m.kept = m.norm(m.conv(a)).relu()
    return m.point(m.kept)


def hooked_tensor(m, a, b):
    y = m.norm(m.conv(a))
    if y.requires_grad:
        y.register_hook(lambda gradient: gradient * 2)
    return y


def noisy_checkpoint(m, a, b):
    return checkpoint(lambda x: m.point(F.dropout(m.conv(x), 0.3)), a, use_reentrant=False)


def branching_checkpoint(m, a, b):
    return checkpoint(lambda x: m.conv(x) if x.sum() > 0 else m.point(x), a, use_reentrant=False)


def limited(m, a, b):
    m.conv.weight.data = m.conv.weight.data.clamp(-0.05, 0.05)
    return m.conv(a)


STEPS = [
    *(frozen, written_without_gradient, residual, written_through_a_view, shortcut_written_later),
    *(alias_written, pooled_then_written, halved, gated, counted, kept, hooked_tensor, limited),
    *(noisy_checkpoint, branching_checkpoint),
    lambda m, a, b: m.conv(a),
    lambda m, a, b: m.norm(a),
    lambda m, a, b: m.norm(m.conv(a)),
    lambda m, a, b: a.relu(),
    lambda m, a, b: a + b,
    lambda m, a, b: a.detach() * b.tanh(),
    lambda m, a, b: F.silu(m.norm(m.conv(a)), inplace=True),
    lambda m, a, b: F.leaky_relu(m.grouped(a), 0.1, True),
    lambda m, a, b: m.fused(m.standardised(a)),
    lambda m, a, b: (m.frozen(m.normalised(a)) + b).relu(),
    lambda m, a, b: m.point(torch.cat([a, b], 1)[:, ::2]),
    lambda m, a, b: m.conv(a).transpose(2, 3),
    lambda m, a, b: m.conv(a).flatten(2).softmax(2).view(a.shape),
    lambda m, a, b: F.pad(a[:, :, ::2, ::2], (2, 2, 2, 2)),
    lambda m, a, b: F.dropout(m.conv(a), 0.3, m.training, True),
    lambda m, a, b: m.conv(Reverse.apply(a)),
    lambda m, a, b: m.conv(a) if b.mean() > 0.1 else m.point(a),
    lambda m, a, b: m.conv(a) * (random.random() + np.random.rand()),
    lambda m, a, b: m.hooked(a),
]


class Step(nn.Module):
    def __init__(self, width, body, first, second):
        super().__init__()
        self.body, self.first, self.second, self.kept = body, first, second, None
        self.conv, self.point = nn.Conv2d(width, width, 3, padding=1), nn.Conv2d(width, width, 1)
        self.norm, self.fused = nn.BatchNorm2d(width), BatchNormAct2d(width)
        self.grouped = nn.Conv2d(width, width, 3, padding=1, groups=2)
        self.standardised, self.frozen = StdConv2d(width, width, 3), FrozenBatchNorm2d(width)
        self.normalised = weight_norm(nn.Conv2d(width, width, 3, padding="same"))
        self.hooked = nn.Conv2d(width, width, 1)
        self.hooked.register_forward_hook(self.keep)
        self.frozen.weight.normal_(), self.frozen.bias.normal_()
        self.register_buffer("calls", torch.zeros(()))

    def keep(self, module, inputs, output):
        self.kept = output
        return output * 2

    def forward(self, maps):
        return self.body(self, maps[self.first], maps[self.second])


class Program(nn.Module):
    def __init__(self, draw):
        super().__init__()
        self.width, count = draw.choice([6, 16]), draw.randint(3, 6)
        places = [
            (-1 if draw.random() < 0.7 else draw.randint(0, n), draw.randint(0, n)) for n in range(count)
        ]
        self.steps = nn.ModuleList(Step(self.width, draw.choice(STEPS), *pair) for pair in places)
        self.stem, self.other = nn.Conv2d(self.width, self.width, 1), draw.randint(0, count)

    def forward(self, x):
        maps = [self.stem(x)]
        for step in self.steps:
            maps.append(step(maps))
        return maps[-1], maps[self.other]


def outcome(model, call, x, with_gradients, saving):
    """Outputs, maps that the program kept, and gradients, by name."""
    torch.manual_seed(1), random.seed(1), np.random.seed(1)
    with torch.set_grad_enabled(with_gradients), saving:
        found = {f"output {number}": output for number, output in enumerate(call(x))}
    found |= {f"kept {number}": step.kept for number, step in enumerate(model.steps) if step.kept is not None}
    loss = sum(output.sin().sum() for name, output in found.items() if name.startswith("output"))
    if loss.requires_grad:
        leaves = {"input": x, **found, **dict(model.named_parameters())}
        leaves = {name: leaf for name, leaf in leaves.items() if leaf.requires_grad}
        gradients = torch.autograd.grad(loss, list(leaves.values()), allow_unused=True)
        found |= {f"gradient of {name}": each for name, each in zip(leaves, gradients, strict=True)}
    return found | {name: tensor.clone() for name, tensor in model.state_dict().items()}


def contiguous_saving():
    return torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().contiguous().clone(), lambda x: x)


@pytest.mark.parametrize("seed", range(int(os.environ.get("RESNETKIT_PROGRAMS", 24))))
def test_a_random_program_keeps_its_meaning(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    layout = draw.choice([torch.contiguous_format, torch.channels_last])
    model = randomised(Program(draw)).train(draw.random() < 0.6)
    for parameter in model.parameters():
        parameter.requires_grad_(draw.random() < 0.8)
    plain, exact = copy.deepcopy(model), copy.deepcopy(model).double()
    fast = rk.accelerate(model, capture=draw.random() < 0.9)
    with_gradients, for_input = draw.random() < 0.8, draw.random() < 0.5
    saving = contiguous_saving if draw.random() < 0.2 else nullcontext

    for _ in range(2):
        x = torch.randn(3, model.width, 8, 8).to(memory_format=layout).requires_grad_(for_input)
        ours = outcome(model, fast, x, with_gradients, saving())
        stock = outcome(plain, plain, x, with_gradients, saving())
        right = outcome(exact, exact, x.detach().double().requires_grad_(for_input), with_gradients, saving())
        assert fast.coverage.fused["convolution"]
        assert list(ours) == list(right)
        for name, expected in right.items():
            if expected is None:
                assert ours[name] is None, name
                continue
            assert ours[name].requires_grad == expected.requires_grad, name
            # A bias before batch norm has a gradient of pure rounding, as large as PyTorch's own.
            error, stocks = ((each[name] - expected.double()).norm() for each in (ours, stock))
            assert error <= 1e-4 * expected.double().norm() + 20 * stocks + 1e-5, name
            if name.startswith(("output", "kept")) or (name == "gradient of input" and saving is nullcontext):
                assert ours[name].stride() == stock[name].stride(), name
