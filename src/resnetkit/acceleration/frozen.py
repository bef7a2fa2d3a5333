"""`freeze(model)`: a snapshot of a model, for inference."""

import copy
import weakref
from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor, fx, nn

from resnetkit.acceleration.accelerated import Accelerated, accelerate, has_global_hooks, obstacle_for
from resnetkit.acceleration.coverage import Coverage
from resnetkit.acceleration.recording import is_recordable, record
from resnetkit.acceleration.rewriting import Rewriter
from resnetkit.kernels.constants import declare_constant
from resnetkit.kernels.layers import Precision
from resnetkit.kernels.pending import readable
from resnetkit.support.progress import Progress


class Frozen(nn.Module):
    """Calls a private copy of a model, in evaluation mode and without gradients.

    It shows no layers or parameters, since nobody may change them. Several threads may call it at once.
    """

    _fast: Accelerated

    def __init__(
        self, model: nn.Module, progress: Progress | None, precision: Precision, capture: bool
    ) -> None:
        super().__init__()
        self.eval()
        own = _copied(model).eval().requires_grad_(False)
        for tensor in chain(own.parameters(), own.buffers()):
            declare_constant(tensor)
        self._fast = accelerate(own, progress, precision=precision, capture=capture)
        self._records = capture and is_recordable(own)
        self._graphs: dict[bool, tuple[Callable[[Tensor], Any], Coverage]] = {}  # by the input's layout
        self._recorded: Coverage | None = None  # if the latest call ran one of them

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and name != "training":
            raise AttributeError(
                f"A frozen model cannot change. Set {name} on the model, and freeze it again."
            )
        vars(self)[name] = False if name == "training" else value

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        with torch.no_grad():
            if len(args) == 1 and not kwargs and self._takes_recording(args[0]):
                forward, self._recorded = self._graph(args[0])
                return forward(args[0])
            self._recorded = None
            return self._fast.forward(*args, **kwargs)

    def _takes_recording(self, x: Any) -> bool:
        if not self._records or torch.compiler.is_compiling() or has_global_hooks():
            return False
        return readable(x) and x.dim() == 4 and x.numel() > 0 and not obstacle_for(self._fast.original)

    def _graph(self, x: Tensor) -> tuple[Callable[[Tensor], Any], Coverage]:
        if (key := x.is_contiguous()) not in self._graphs:
            recorded = record(self._fast.original, x[:1].detach().clone())
            rewriter = Rewriter(recorded, self._fast._precision)
            rewritten = rewriter.rewrite()
            weakref.finalize(self, _dismantle, recorded, rewritten).atexit = False
            self._graphs[key] = rewritten.forward, rewriter.coverage
        return self._graphs[key]

    def __reduce__(self) -> tuple:
        return Frozen, (self._fast.original, None, self._fast._precision, self._fast._captures)

    @property
    def coverage(self) -> Coverage:
        return self._recorded or self._fast.coverage

    def summary(self) -> str:
        return str(self.coverage)


def _dismantle(*modules: fx.GraphModule) -> None:
    """A graph is a cycle, so it would hold the weights until Python next looks for garbage."""
    for module in modules:
        for node in module.graph.nodes:
            node.meta.clear()
        vars(module).clear()


def _copied(model: nn.Module) -> nn.Module:
    """Pruning and feature hooks leave results of a forward pass on a module, which `deepcopy` refuses."""
    values = (value for module in model.modules() for value in vars(module).values())
    results = [value for value in values if isinstance(value, Tensor) and not value.is_leaf]
    return copy.deepcopy(model, {id(result): result.detach().clone() for result in results})


def freeze(
    model: nn.Module,
    progress: Progress | None = None,
    *,
    precision: Precision = "float32",
    capture: bool = True,
) -> Frozen:
    """A snapshot of `model` for inference on the CPU. Later changes to `model` do not reach it.

    Its weights are packed for the kernels once, which pays most for one picture at a time.
    `precision` and `capture` are as in `accelerate`, but our own networks need no capture and start at once.
    """
    return Frozen(model.original if isinstance(model, Accelerated) else model, progress, precision, capture)
