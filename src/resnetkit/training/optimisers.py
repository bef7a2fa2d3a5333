"""SGD, AdamW and Muon over groups of parameters.

The first two are PyTorch's fused kernels, from `torch.optim.functional`. Its classes import the compiler on
first use, which takes longer than a small run does. Its Muon takes one matrix at a time and always multiplies
in bfloat16, which most processors only emulate.
"""

from collections import defaultdict
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm as BatchNorm
from torch.optim.functional import adamw, sgd

from resnetkit.gpu.graphs import side_by_side
from resnetkit.training.devices import has_bfloat16
from resnetkit.training.optimisation import Optimisation

Rate = float | Tensor  # It is on the device where a step is replayed.
CONVOLUTIONS = nn.Conv1d, nn.Conv2d, nn.Conv3d
NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315  # Jordan et al. 2024: the steepest quintic that stays near 1
JOINED_ITERATIONS = 3  # Each magnifies the Gram matrix's rounding twelvefold, which float32 bears for three.


def orthogonalise(matrices: Tensor, iterations: int) -> Tensor:
    """Move the singular values of `matrices` (count, rows, columns) towards 1, and keep their vectors."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT, iterations).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    if has_bfloat16(x.device):
        x = x.bfloat16()
    together = 1 if x.dtype is torch.bfloat16 else JOINED_ITERATIONS
    for done in range(0, iterations, together):
        x = _newton_schulz(x @ x.mT, min(together, iterations - done)) @ x
    return x.to(matrices.dtype)


def _newton_schulz(gram: Tensor, iterations: int) -> Tensor:
    """The matrix by which the iterations multiply x, from x @ x.T. For filters that is far smaller than x."""
    a, b, c = NEWTON_SCHULZ
    step = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
    step.diagonal(dim1=1, dim2=2).add_(a)
    return step if iterations == 1 else _newton_schulz(step @ gram @ step, iterations - 1) @ step


class Group:
    """Parameters that share an update rule and a rate. `state` is everything that the rule remembers."""

    def __init__(self, parameters: list[Tensor], lr: float, weight_decay: float, settings: Optimisation):
        self.parameters, self.lr, self.weight_decay, self.settings = parameters, lr, weight_decay, settings
        assisting = settings.optimiser == "muon" and not isinstance(self, Muon)
        self.momentum = settings.rest_momentum if assisting else settings.momentum
        self.state = self.fresh_state()

    def fresh_state(self) -> dict[str, list[Tensor]]:
        return {"momentum": [torch.zeros_like(parameter) for parameter in self.parameters]}

    def step(self, lr_scale: Rate, overflowed: Tensor | None) -> None:
        """Update the parameters that have a gradient. Gradients are ignored where `overflowed` is 1."""
        raise NotImplementedError

    def with_gradients(self) -> list[list[Tensor]]:
        """The parameters that the backward pass reached, their gradients, and each part of their state."""
        columns: list[Any] = [self.parameters, [p.grad for p in self.parameters], *self.state.values()]
        reached = [index for index, gradient in enumerate(columns[1]) if gradient is not None]
        if len(reached) == len(self.parameters):
            return columns
        return [[column[index] for index in reached] for column in columns]


class SGD(Group):
    def step(self, lr_scale: Rate, overflowed: Tensor | None) -> None:
        parameters, gradients, momenta = self.with_gradients()
        sgd(
            parameters,
            gradients,
            list(momenta),
            fused=True,
            found_inf=overflowed,
            lr=self.lr * lr_scale,  # type: ignore[arg-type]
            momentum=self.momentum,
            nesterov=self.settings.nesterov and self.momentum > 0,
            weight_decay=self.weight_decay,
            dampening=0.0,
            maximize=False,
        )


class AdamW(Group):
    def fresh_state(self) -> dict[str, list[Tensor]]:
        return super().fresh_state() | {
            "square": [torch.zeros_like(parameter) for parameter in self.parameters],
            "steps": [torch.zeros((), device=parameter.device) for parameter in self.parameters],
        }

    def step(self, lr_scale: Rate, overflowed: Tensor | None) -> None:
        parameters, gradients, momenta, squares, steps = self.with_gradients()
        adamw(
            parameters,
            gradients,
            momenta,
            squares,
            [],
            steps,
            fused=True,
            found_inf=overflowed,
            lr=self.lr * lr_scale,
            beta1=self.momentum,
            beta2=0.999,
            eps=1e-8,
            weight_decay=self.weight_decay,
            amsgrad=False,
            maximize=False,
        )


class Muon(Group):
    """Steps along the orthogonalised momentum, for filters of one shape at once.

    Each layer's filters are held at a mean square norm of 1, in place of weight decay. Batch norm makes
    their scale irrelevant to the network, and it makes `lr` the relative size of a step.
    """

    def step(self, lr_scale: Rate, overflowed: Tensor | None) -> None:
        filters, gradients, momenta = self.with_gradients()
        if not filters:
            return
        if overflowed is not None:
            gradients = [gradient.masked_fill(overflowed.bool(), 0) for gradient in gradients]
        torch._foreach_mul_(momenta, self.momentum)
        torch._foreach_add_(momenta, gradients)
        if self.settings.nesterov:
            momenta = list(torch._foreach_add(gradients, momenta, alpha=self.momentum))

        # The order of the columns makes no difference, so take the one that copies without striding.
        order = sorted(range(1, filters[0].ndim), key=filters[0].stride, reverse=True)
        stacked = torch.stack([momentum.permute(0, *order) for momentum in momenta])
        updates = orthogonalise(stacked.flatten(2), self.settings.muon_iterations).reshape_as(stacked)

        norms = torch.stack(torch._foreach_norm(filters)).clamp_min(1e-12)
        torch._foreach_mul_(filters, (len(filters[0]) ** 0.5 / norms).unbind())
        targets = [weight.permute(0, *order) for weight in filters]
        torch._foreach_sub_(targets, updates.mul_(self.lr * lr_scale).unbind())


RULES: dict[str, type[Group]] = {"sgd": SGD, "adamw": AdamW, "muon": Muon}


def norm_scales(module: nn.Module, settings: Optimisation) -> dict[Tensor, float]:
    norms = [layer for layer in module.modules() if isinstance(layer, BatchNorm) and layer.affine]
    biases: dict[Tensor, float] = {norm.bias: settings.norm_bias_lr_scale for norm in norms}
    return biases | {norm.weight: settings.norm_weight_lr_scale for norm in norms}


def group_parameters(module: nn.Module, settings: Optimisation) -> list[Group]:
    """As few groups as the settings allow, since each costs a call in every step."""
    scales = norm_scales(module, settings)
    filters = {layer.weight for layer in module.modules() if isinstance(layer, CONVOLUTIONS)}
    members: dict[tuple, list[Tensor]] = defaultdict(list)
    for parameter in module.parameters():
        scale = scales.get(parameter, 1.0)
        if not parameter.requires_grad or scale == 0:
            continue
        rule, lr = settings.optimiser, settings.lr
        if rule == "muon" and parameter not in filters:
            rule, lr = settings.rest_optimiser, settings.rest_lr
        # Divided by the scale, so that a parameter with a higher rate does not also decay faster.
        decay = settings.weight_decay / scale
        decays = parameter.ndim > 1 or settings.decay_vectors
        shape = parameter.shape if rule == "muon" else None
        members[rule, lr * scale, decay if decays else 0.0, shape].append(parameter)
    return [RULES[rule](group, lr, decay, settings) for (rule, lr, decay, _), group in members.items()]


class Optimiser:
    """Updates every trainable parameter of a module, as the settings say."""

    # PyTorch's contract with `GradScaler`: it sets `found_inf` around `step`, and does not wait for the GPU.
    _step_supports_amp_scaling = True

    def __init__(self, module: nn.Module, settings: Optimisation):
        self.groups = group_parameters(module, settings)
        self.parameters = list(module.parameters())
        self.param_groups = [{"params": self.parameters}]

    @torch.no_grad()
    def step(self, lr_scale: Rate = 1.0) -> None:
        """Update the parameters, and drop their gradients."""
        steps = (partial(group.step, lr_scale, getattr(self, "found_inf", None)) for group in self.groups)
        side_by_side(self.parameters[0].device, steps)
        self.zero_grad()

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def state(self) -> dict[str, Tensor]:
        """The live tensors that a checkpoint saves, and that resuming copies into."""
        return {
            f"{number}.{name}.{index}": tensor
            for number, group in enumerate(self.groups)
            for name, tensors in group.state.items()
            for index, tensor in enumerate(tensors)
        }
