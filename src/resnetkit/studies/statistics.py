"""What passes through each layer and each block of a network. The network itself is left alone."""

import math
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from resnetkit.models import Block
from resnetkit.studies.surgery import AnyModel, keeps_shape, module_of, residual_network


@dataclass
class LayerStatistics:
    """One convolution. A value that overflowed is infinite or NaN."""

    name: str
    kernel: int
    deviation: float = math.nan  # of its output, after the batch norm that follows it at once, if one does
    weight_gradient: float | None = None  # norms of the loss's gradient, if labels were given
    output_gradient: float | None = None


@dataclass(frozen=True)
class BlockStatistics:
    """Root mean squares of the two things that a block adds up."""

    number: int
    keeps_shape: bool
    input: float  # x, as the shortcut passes it on
    residual: float  # F(x)
    ratio: float


def layer_statistics(model: AnyModel, images: Tensor, labels: Tensor | None = None) -> list[LayerStatistics]:
    """Each convolution of any `model` but those on shortcuts, in the order that they run.

    Each has its `name`, its `kernel` size, and the standard `deviation` of its output after any batch norm.
    `labels` adds `weight_gradient` and `output_gradient`, the norms of the mean cross-entropy's gradients.
    The model runs in the mode that it is in.
    """
    model = deepcopy(module_of(model)).requires_grad_(labels is not None)
    model.zero_grad()
    found: dict[nn.Module, LayerStatistics] = {}
    latest: list[tuple[Tensor, LayerStatistics]] = []

    def after_convolution(name: str, layer: nn.Module, _: object, output: Tensor) -> None:
        entry = found[layer] = LayerStatistics(name, layer.kernel_size[0], _deviation(output))  # type: ignore
        latest[:] = [(output, entry)]
        if output.requires_grad:
            output.register_hook(lambda gradient: setattr(entry, "output_gradient", _norm(gradient)))

    def after_norm(_: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        if latest and latest[0][0] is inputs[0]:
            latest[0][1].deviation = _deviation(output)

    for name, layer in model.named_modules():
        if isinstance(layer, nn.Conv2d) and "downsample" not in name:
            layer.register_forward_hook(partial(after_convolution, name))
        elif isinstance(layer, nn.BatchNorm2d):
            layer.register_forward_hook(after_norm)
    with torch.set_grad_enabled(labels is not None):
        logits = model(images)
        if labels is not None:
            F.cross_entropy(logits, labels).backward()
    latest.clear()
    for layer, entry in found.items():
        if layer.weight.grad is not None:
            entry.weight_gradient = _norm(layer.weight.grad)  # type: ignore[arg-type]
    return list(found.values())


@torch.no_grad()
def block_statistics(model: AnyModel, images: Tensor) -> list[BlockStatistics]:
    """The root mean square of each block's `input` and `residual`, and their `ratio`, in evaluation mode."""
    network = deepcopy(residual_network(model)).eval()
    found: list[BlockStatistics] = []

    def measure(block: Block, inputs: tuple[Tensor]) -> None:
        x = block.enter(inputs[0])
        kept, added = _root_mean_square(block.shortcut(x)), _root_mean_square(block.branch(x))
        added = 0.0 if block.deleted else added
        found.append(
            BlockStatistics(len(found), keeps_shape(block), kept, added, added / kept if kept else math.inf)
        )

    for block in network.blocks():
        block.register_forward_pre_hook(measure)
    network(images)
    return found


def _norm(tensor: Tensor) -> float:
    """In float64, since the squares of a very large or small gradient do not fit float32."""
    return float(tensor.detach().cpu().double().norm())


def _root_mean_square(tensor: Tensor) -> float:
    return _norm(tensor) / math.sqrt(tensor.numel())


def _deviation(tensor: Tensor) -> float:
    return float(tensor.detach().cpu().double().std())
