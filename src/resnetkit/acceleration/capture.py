"""Runs a model under `torch.compile`'s front end, apart from any use that the caller makes of it."""

import logging
import sys
import traceback
import warnings
from collections.abc import Callable
from functools import lru_cache
from types import FunctionType
from typing import Any

import torch
from torch import nn
from torch._dynamo import config, utils
from torch._dynamo.eval_frame import set_code_exec_strategy
from torch._dynamo.exc import TorchDynamoException
from torch._dynamo.types import FrameAction, FrameExecStrategy
from torch.distributions import Distribution

from resnetkit.acceleration.coverage import Coverage, report, running
from resnetkit.acceleration.rewriting import backend
from resnetkit.acceleration.uncaptured import UncapturedConvolutions

# Where the defaults trade the program's meaning for a larger graph or a quicker check.
_SETTINGS = {
    "skip_nnmodule_hook_guards": False,  # A hook that is added later must run.
    "skip_tensor_guards_with_matching_dict_tags": False,  # A parameter may be frozen or laid out anew.
    "trace_numpy": False,  # NumPy's random numbers would come from PyTorch's generator.
    "capture_autograd_function": False,  # Its backward would read the settings of the forward pass.
    "allow_unspec_int_on_nn_module": True,  # A counter of steps must not need a new graph in each.
    "optimize_ddp": False,  # It would cut the graph at every bucket of gradients.
    "accumulated_recompile_limit": sys.maxsize,  # `Capture` has a limit of its own, for each model.
}
_BATCH_SIZE = "L['args'][0]:0"  # symbolic from the start, since a last batch is nearly always shorter
_KEPT_ARCHITECTURES = 32

# A capture takes as long as tens of steps, so a model that needs one in most calls is better off without.
_CAPTURES_IN_A_ROW = 12
_CALLS_TO_EARN_ONE = 10
_FIRST_PAUSE = 100  # calls; each further pause is ten times as long

# Outside a graph, the mode and the kernels' Python are not themselves to be captured.
set_code_exec_strategy(
    UncapturedConvolutions.__torch_function__.__code__, FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP)
)


def _is_wanted(record: logging.LogRecord) -> bool:
    """The front end's warnings advise on settings that our caller does not hold."""
    return running.get() is None or record.levelno != logging.WARNING


for _handler in logging.getLogger("torch._dynamo").handlers:
    _handler.addFilter(_is_wanted)


def _call(model: nn.Module, args: tuple, kwargs: dict[str, Any]) -> Any:
    return model(*args, **kwargs)


@lru_cache(_KEPT_ARCHITECTURES)
def _compiled(architecture: tuple[type, ...], precision: str) -> Callable[..., Any]:
    """Graphs are kept on a function's code. Each architecture has a copy, which like models share."""
    code = _call.__code__.replace(co_name=f"call_{hash(architecture) % 2**32:x}")
    validating = Distribution._validate_args
    try:
        return torch.compile(  # type: ignore[call-overload]  # Its overloads lack the last two options.
            FunctionType(code, {"__name__": __name__, "__builtins__": __builtins__}),
            backend=backend,
            options={"precision": precision},
            isolate_recompiles=True,
            recompile_limit=sys.maxsize,
        )
    finally:
        Distribution.set_default_validate_args(validating)  # The first `torch.compile` turns that off.


class Capture:
    """Calls one model through its graphs, and without them for a while if they never last."""

    def __init__(self, model: nn.Module, precision: str) -> None:
        self.model = model
        self.compiled = _compiled(tuple(map(type, model.modules())), precision)
        self.captures = 0.0
        self.pause, self.next_pause, self.cause = 0, _FIRST_PAUSE, ""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.pause:
            self.pause -= 1
            report(Coverage(notes=[self.cause]))
            return self.model(*args, **kwargs)
        frames = utils.counters["frames"]["total"]
        try:
            with config.patch(_SETTINGS), torch.compiler.config.patch(dynamic_sources=_BATCH_SIZE):  # type: ignore[attr-defined]
                result = self.compiled(self.model, args, kwargs)
        except TorchDynamoException as error:
            if _has_begun(error):
                raise
            cause = f"capture failed ({str(error).strip().partition('\n')[0]})"
        else:
            self._count(captured=utils.counters["frames"]["total"] > frames)
            return result
        result = self.model(*args, **kwargs)  # If the fault is the model's, this raises its own error.
        self._start_pause(cause)
        report(Coverage(notes=[self.cause]))
        return result

    def _count(self, captured: bool) -> None:
        self.captures = max(0.0, self.captures + (1 if captured else -1 / _CALLS_TO_EARN_ONE))
        if self.captures > _CAPTURES_IN_A_ROW:
            self._start_pause("the model or its input differs from call to call")

    def _start_pause(self, cause: str) -> None:
        self.cause = f"No graph is used for {self.next_pause:,} calls, since {cause}."
        self.captures, self.pause, self.next_pause = 0.0, self.next_pause, 10 * self.next_pause
        warnings.warn(f"{self.cause} Its convolutions stay on the kernels, but are not fused.", stacklevel=1)


def _has_begun(error: Exception) -> bool:
    """Whether a part of the model had run, so that it cannot simply be called again."""
    codes = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(code.co_filename == __file__ and code.co_name.startswith("call_") for code in codes)
