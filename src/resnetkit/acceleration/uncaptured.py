"""Puts the convolutions that run outside any captured graph on the kernels, each by itself."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

from resnetkit.acceleration.coverage import Coverage, report
from resnetkit.acceleration.layouts import admitted, exposed
from resnetkit.kernels.checks import convolution_obstacle
from resnetkit.kernels.finishing import FinishedConvolution
from resnetkit.kernels.layers import Conv
from resnetkit.kernels.pending import readable


def checkpoint_hooks() -> Any:
    """The hooks of the checkpoint that this code runs in, if it does."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(False)
    return hooks if hooks and getattr(hooks[0], "__module__", None) == checkpoint.__module__ else None


class UncapturedConvolutions(TorchFunctionMode):
    """Capture looks through this mode, and graphs run without it."""

    def __init__(self, conv: type[Conv]) -> None:
        super().__init__()
        self.conv, self.hooks = conv, checkpoint_hooks()
        self.coverage = Coverage()
        report(self.coverage)

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if torch.compiler.is_compiling():
            return function(*args, **kwargs or {})
        if function is torch.conv2d and args:
            return self._convolve(args[0], self.conv(*args[1:], **kwargs or {}))
        result = function(*args, **kwargs or {})
        if isinstance(result, Tensor) and result.is_floating_point() and function.__name__ != "__get__":
            self.coverage.left[function.__name__.strip("_")] += 1
        return result

    def _convolve(self, x: Tensor, layer: Conv) -> Tensor:
        if obstacle := self._obstacle(x, layer):
            self.coverage.left[f"conv2d with {obstacle}"] += 1
            return layer(x)
        self.coverage.fused["convolution"] += 1
        self.coverage.unfused += 1
        last = torch.channels_last in (suggest_memory_format(x), suggest_memory_format(layer.weight))
        layout = torch.channels_last if last else torch.contiguous_format
        result = FinishedConvolution(False).apply(admitted(x, layout), layer, None, None, False)
        return exposed(result, layout)

    def _obstacle(self, x: Tensor, layer: Conv) -> str | None:
        if not all(readable(each) and each.dim() == 4 for each in (x, layer.weight)):
            return "tensors that are not float32 maps on the CPU"
        if torch.is_autocast_enabled("cpu"):
            return "autocast"
        # A checkpoint runs its part again in the backward pass, outside this mode, and expects the same work.
        if checkpoint_hooks() not in (None, self.hooks):
            return "a checkpoint that was not captured"
        return convolution_obstacle(layer.weight.shape, *layer[2:])
