"""Runs a model under `torch.compile`'s front end, apart from any use that the caller makes of it."""

import logging
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from types import FunctionType
from typing import Any

import torch
from torch import fx, nn
from torch._dynamo import config, utils
from torch._dynamo.eval_frame import set_code_exec_strategy
from torch._dynamo.exc import TorchDynamoException
from torch._dynamo.types import FrameAction, FrameExecStrategy
from torch._dynamo.variables import RandomVariable
from torch.distributions import Distribution

from resnetkit.acceleration.coverage import Coverage, report, running
from resnetkit.acceleration.operations import name_of
from resnetkit.acceleration.rewriting import backend
from resnetkit.acceleration.uncaptured import UncapturedConvolutions, checkpoint_hooks

# Where the defaults trade the program's meaning for a larger graph or a quicker check.
_SETTINGS = {
    "skip_nnmodule_hook_guards": False,  # A hook that is added later must run.
    "skip_tensor_guards_with_matching_dict_tags": False,  # A parameter may be frozen or laid out anew.
    "trace_numpy": False,  # NumPy's random numbers would come from PyTorch's generator.
    "capture_autograd_function": False,  # Its backward would read the settings of the forward pass.
    "allow_unspec_int_on_nn_module": True,  # A counter of steps must not need a new graph in each.
    "rewrite_assert_with_torch_assert": False,  # It would raise another kind of error.
    "optimize_ddp": False,  # It would cut the graph at every bucket of gradients.
    "accumulated_recompile_limit": sys.maxsize,  # `Capture` has a limit of its own, for each model.
}
_BATCH_SIZE = "L['args'][0]:0"  # symbolic from the start, since a last batch is nearly always shorter
_KEPT_ARCHITECTURES = 32
compiler_config: Any = torch.compiler.config

# A capture takes as long as tens of steps, so a model that needs one in most calls is better off without.
_CAPTURES_IN_A_ROW = 12
_CALLS_TO_EARN_ONE = 10
_FIRST_PAUSE = 100  # calls; each further pause is ten times as long
_PAUSED = "No graph is used for now, since the model or its input differs from call to call."
_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"

# Outside a graph, the mode and the kernels' Python are not themselves to be captured.
set_code_exec_strategy(
    UncapturedConvolutions.__torch_function__.__code__, FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP)
)


def _is_wanted(record: logging.LogRecord) -> bool:
    """The front end's warnings advise on settings that our caller does not hold."""
    return running.get() is None or record.levelno != logging.WARNING


for _handler in logging.getLogger("torch._dynamo").handlers:
    _handler.addFilter(_is_wanted)


def _follows_generator(generator: Any, follows: Any = RandomVariable.is_supported_random_obj) -> bool:
    """The front end would shuffle once, as it captures, and repeat that order. No setting turns that off."""
    return running.get() is None and follows(generator)


RandomVariable.is_supported_random_obj = staticmethod(_follows_generator)  # type: ignore


def _backend(graph: fx.GraphModule, inputs: list[Any], precision: str) -> Callable[..., Any]:
    if any(name_of(node) == "register_hook" for node in graph.graph.nodes):
        raise NotImplementedError("A captured hook would read its settings before the backward pass.")
    return backend(graph, inputs, {"precision": precision})


def _call(model: nn.Module, args: tuple, kwargs: dict[str, Any]) -> Any:
    return model(*args, **kwargs)


def _compile(name: str, precision: str, whole: bool) -> Callable[..., Any]:
    """Graphs are kept on a function's code, so each use gets a copy. `whole` means one graph or an error."""
    function = FunctionType(
        _call.__code__.replace(co_name=name), {"__name__": __name__, "__builtins__": __builtins__}
    )
    validating = Distribution._validate_args
    try:
        return torch._dynamo.optimize(
            partial(_backend, precision=precision),
            error_on_graph_break=whole,
            isolate_recompiles=True,
            recompile_limit=sys.maxsize,
        )(function)
    finally:
        Distribution.set_default_validate_args(validating)  # The front end turns that off as it starts.


@lru_cache(_KEPT_ARCHITECTURES)
def _shared(architecture: tuple[type, ...], precision: str) -> Callable[..., Any]:
    """Like models share whole graphs. They share no parts, or one model's breaks would be the next one's."""
    return _compile(f"call_{hash(architecture) % 2**32:x}", precision, whole=True)


class Capture:
    """Calls one model as one graph, or else in parts, or for a while without graphs if they never last."""

    def __init__(self, model: nn.Module, precision: str) -> None:
        self.model, self.precision = model, precision
        self.whole = _shared(tuple(map(type, model.modules())), precision)
        self.in_parts: dict[tuple, Callable[..., Any]] = {}  # for each state in which one graph would not do
        self.captures, self.pause, self.next_pause = 0.0, 0, _FIRST_PAUSE
        # A lazy layer draws its weights in its first call, which a capture would undo in the generator.
        self.paused, self.lazy = False, any(map(nn.parameter.is_lazy, model.parameters()))
        self.awaits_recomputation = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # A checkpoint around the model calls it again in the backward pass, and expects the same work.
        recomputing = torch._C._current_graph_task_id() != -1
        if not (recomputing or self.awaits_recomputation):
            self._choose_route()
        self.awaits_recomputation = not recomputing and checkpoint_hooks() is not None
        if self.paused:
            report(Coverage(notes=[_PAUSED] * bool(self.pause)))
            return self.model(*args, **kwargs)
        frames = utils.counters["frames"]["total"]
        with config.patch(_SETTINGS), compiler_config.patch(dynamic_sources=_BATCH_SIZE):
            result = self._run(args, kwargs)
        if not recomputing:
            captured = utils.counters["frames"]["total"] > frames
            self.captures = max(0.0, self.captures + (1 if captured else -1 / _CALLS_TO_EARN_ONE))
        return result

    def _run(self, args: tuple, kwargs: dict[str, Any]) -> Any:
        if not (self.in_parts and self._state() in self.in_parts):
            with suppress(TorchDynamoException):  # It is raised before any of the model has run.
                return self.whole(self.model, args, kwargs)
            self.in_parts[self._state()] = _compile(f"call_{id(self):x}", self.precision, whole=False)
        # A function that cannot be captured runs as it is. If the fault is its own, it raises its own error.
        with config.patch(suppress_errors=True):
            return self.in_parts[self._state()](self.model, args, kwargs)

    def _state(self) -> tuple:
        """What usually decides whether one graph will do. Either way the results are the same."""
        hooks = sum(len(vars(module)[name]) for module in self.model.modules() for name in _HOOKS)
        return self.model.training, torch.is_grad_enabled(), hooks

    def _choose_route(self) -> None:
        self.pause = max(self.pause - 1, 0)
        if self.captures > _CAPTURES_IN_A_ROW:
            self.captures, self.pause, self.next_pause = 0.0, self.next_pause, 10 * self.next_pause
            warnings.warn(f"{_PAUSED} For {self.pause:,} calls its convolutions are not fused.", stacklevel=1)
        self.paused, self.lazy = self.lazy or self.pause > 0, False
