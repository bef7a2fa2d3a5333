"""`accelerate(model)`: the same model, with its forward and backward pass on the kernels."""

import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch
from torch import nn

from resnetkit.acceleration.rewriting import Coverage, Rewriter
from resnetkit.acceleration.tracing import Holder, has_global_hooks, signature, trace
from resnetkit.kernels.startup import prepare
from resnetkit.support.console import ConsoleProgress
from resnetkit.support.progress import Progress

# Training and evaluation, each with and without gradients, and room for a few frozen layers.
_KEPT_PROGRAMS = 8


class _Program(NamedTuple):
    forward: Callable[[Holder, Any], Any]
    holder: Holder
    coverage: Coverage


class Accelerated(nn.Module):
    """Shares its submodules, parameters, buffers and mode with `original`, and has no state of its own.

    The model is traced again whenever its mode, hooks, layers or settings change.
    """

    original: nn.Module
    _programs: dict[tuple, _Program]

    def __init__(self, original: nn.Module) -> None:
        state = vars(nn.Module())
        del state["training"]
        shared = "_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"
        vars(self).update(
            state, original=original, _programs={}, **{name: vars(original)[name] for name in shared}
        )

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
        return super().__getstate__() | {"_programs": {}}

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) != 1 or kwargs or _obstacle(args[0]):
            return self.original(*args, **kwargs)
        program = self._program()
        if missed := program.coverage.missed:
            warnings.warn(f"Not accelerated: {'; '.join(missed)}.", stacklevel=1)
        return program.forward(program.holder, args[0])

    def _program(self) -> _Program:
        key = torch.is_grad_enabled(), signature(self.original)
        program = self._programs.get(key)
        if program is None:
            holder = Holder(self.original)
            graph, whole = trace(holder)
            rewriter = Rewriter(holder, whole)
            code = rewriter.rewrite(graph).python_code("self")
            exec(code.src, code.globals)  # As torch.fx.GraphModule does, which would also copy the buffers.
            program = _Program(code.globals["forward"], holder, rewriter.coverage)
            vars(self)["_programs"] = dict(list(self._programs.items())[1 - _KEPT_PROGRAMS :]) | {
                key: program
            }
        return program

    def summary(self) -> str:
        """What runs on the kernels as the model is now, and what stays with PyTorch."""
        if obstacle := _obstacle(next(self.parameters(), torch.empty(0))):
            return f"On the kernels: nothing, because {obstacle}."
        coverage = self._program().coverage
        return f"On the kernels: {_listed(coverage.fused)}.\nLeft to PyTorch: {_listed(coverage.left)}."


def _listed(counts: Counter[str]) -> str:
    return (
        "; ".join(name if count == 1 else f"{name} ({count})" for name, count in counts.items()) or "nothing"
    )


def _obstacle(x: Any) -> str | None:
    """Why this call must go to the original model, if it must."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch._C._are_functorch_transforms_active():
        return "PyTorch is transforming the model"
    if not isinstance(x, torch.Tensor) or not x.is_cpu or x.dtype is not torch.float32:
        return "they take float32 tensors on the CPU"
    if torch.is_autocast_enabled("cpu"):
        return "they compute in float32, and autocast is on"
    return "a hook is registered for all modules" if has_global_hooks() else None


def accelerate(model: nn.Module, progress: Progress | None = None) -> Accelerated:
    """A faster view of `model`, for training and inference in float32 on the CPU.

    It shares parameters, buffers and state-dict keys with `model`, so an optimiser or a checkpoint
    of either serves both. What the kernels cannot run stays with PyTorch: see `summary()`.
    """
    if isinstance(model, Accelerated):
        return model
    if all(parameter.is_cpu for parameter in model.parameters()):
        prepare(progress or ConsoleProgress())
    return Accelerated(model)
