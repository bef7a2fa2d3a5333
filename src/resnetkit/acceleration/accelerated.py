"""`accelerate(model)`: the same model, with its forward and backward pass on the kernels."""

import weakref
from collections import Counter
from typing import Any, Self

import torch
from torch import nn
from torch.autograd import forward_ad

from resnetkit.acceleration.coverage import Coverage, running
from resnetkit.acceleration.uncaptured import UncapturedConvolutions
from resnetkit.kernels.checks import convolution_obstacle
from resnetkit.kernels.layers import Precision, convolution_in
from resnetkit.kernels.memory import pool
from resnetkit.kernels.startup import prepare
from resnetkit.support.console import ConsoleProgress
from resnetkit.support.progress import SILENT, Progress, importing


class Accelerated(nn.Module):
    """Shares its submodules, parameters, buffers and mode with `original`, and has no state of its own."""

    original: nn.Module
    _captures: bool
    _precision: Precision
    _capture: Any
    _latest: list[Coverage] | None  # the parts of the latest call

    def __init__(self, original: nn.Module, precision: Precision, capture: bool) -> None:
        state = vars(nn.Module())
        del state["training"]
        shared = "_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"
        state |= {name: vars(original)[name] for name in shared}
        vars(self).update(
            state, original=original, _precision=precision, _captures=capture, _capture=None, _latest=None
        )
        weakref.finalize(self, pool.trim)

    @property
    def training(self) -> bool:
        return self.original.training

    @training.setter
    def training(self, mode: bool) -> None:
        self.original.training = mode

    def train(self, mode: bool = True) -> Self:
        self.original.train(mode)
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.original.state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.original.load_state_dict(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "original":
            raise AttributeError(name)
        return getattr(self.original, name)

    def __setattr__(self, name: str, value: Any) -> None:
        """A setting belongs to the original, whose forward pass reads it."""
        if name.startswith("_") or name == "forward":
            super().__setattr__(name, value)
        else:
            setattr(self.original, name, value)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_capture": None, "_latest": None}

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return self.original(*args, **kwargs)
        if obstacle := obstacle_for(self.original):
            vars(self)["_latest"] = [_nothing(obstacle)]
            return self.original(*args, **kwargs)
        captures = self._captures and not has_global_hooks()
        model = self._captured() if captures else self.original
        parts: list[Coverage] = []
        token = running.set(parts)
        try:
            with UncapturedConvolutions(convolution_in(self._precision)):
                return model(*args, **kwargs)
        finally:
            running.reset(token)
            vars(self)["_latest"] = parts

    def _captured(self) -> Any:
        if self._capture is None:
            with importing(SILENT):
                from resnetkit.acceleration.capture import Capture

            vars(self)["_capture"] = Capture(self.original, self._precision)
        return self._capture

    @property
    def coverage(self) -> Coverage:
        """What ran where in the latest call. Before the first, what the convolutions' settings allow."""
        if self._latest is not None:
            return Coverage.total(self._latest)
        if obstacle := obstacle_for(self.original):
            return _nothing(obstacle)
        layers = [layer for layer in self.modules() if isinstance(layer, nn.Conv2d)]
        layers += [self.original] if isinstance(self.original, nn.Conv2d) else []
        found = [convolution_obstacle(_shape(c), c.stride, c.padding, c.dilation, c.groups) for c in layers]
        return Coverage(
            fused=Counter("convolution" for obstacle in found if not obstacle),
            left=Counter(f"conv2d with {obstacle}" for obstacle in found if obstacle),
            notes=["This counts only convolution layers, since the model has not been called yet."],
        )

    def summary(self) -> str:
        """`coverage` in words."""
        return str(self.coverage)


def _shape(layer: nn.Conv2d) -> tuple[int, ...]:
    """Of its weight, which a parametrisation would compute anew if it were read."""
    return layer.out_channels, layer.in_channels // layer.groups, *layer.kernel_size


def _nothing(obstacle: str) -> Coverage:
    return Coverage(left=Counter(["everything"]), notes=[f"The kernels are not used, because {obstacle}."])


def has_global_hooks() -> bool:
    """Whether hooks are registered for all modules. No graph would notice a change in those."""
    return bool(nn.modules.module._has_any_global_hook())


def obstacle_for(model: nn.Module) -> str | None:
    """Why a call must go to the original model, if it must."""
    transformed = torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    if transformed or torch.jit.is_tracing() or torch._C._len_torch_dispatch_stack():
        return "PyTorch is transforming or watching the model"
    if torch.fx._symbolic_trace.is_fx_symbolic_tracing():
        return "PyTorch is tracing the model"
    usable = (parameter.is_cpu and parameter.dtype is torch.float32 for parameter in model.parameters())
    if not (next(usable, True) or any(usable)):
        return "they take float32 tensors on the CPU"
    return "they compute in float32, and autocast is on" if torch.is_autocast_enabled("cpu") else None


def accelerate(
    model: nn.Module,
    progress: Progress | None = None,
    *,
    precision: Precision = "float32",
    capture: bool = True,
) -> Accelerated:
    """A faster view of `model`, for training and inference on the CPU.

    It shares parameters, buffers and state-dict keys with `model`, so an optimiser or a checkpoint
    of either serves both. What the kernels cannot run stays with PyTorch: see `summary()`.

    With `precision="int16"`, wide convolutions multiply in 16-bit integers where the processor is faster at
    that, and are then right to about 1e-3. Weights, statistics and sums stay float32.

    The first call captures the model's graph, which takes a few seconds. For a model that is called only a
    few times, `capture=False` spares them: its convolutions run on the kernels, but nothing is fused.
    """
    convolution_in(precision)
    if isinstance(progress, str):
        raise TypeError(f"Name the argument: precision={progress!r}.")
    if isinstance(model, Accelerated):
        if (model._precision, model._captures) == (precision, capture):
            return model
        model = model.original
    if all(parameter.is_cpu for parameter in model.parameters()):
        prepare(progress or ConsoleProgress())
    return Accelerated(model, precision, capture)
