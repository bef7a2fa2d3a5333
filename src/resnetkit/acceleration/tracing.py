"""Records a model's forward pass as a graph, leaving whole each module that a graph would misstate."""

import copy
import operator
import random
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import fx, nn

_SCALARS = frozenset({bool, int, float, str, type(None)})
_CONTAINERS = frozenset({list, dict, set})
_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_BOOKKEEPING = frozenset(vars(nn.Module())) - {"training"}
_tracing = threading.RLock()


class Holder(nn.Module):
    """The graph's root. Tracing stores constants on its root, which must not be the user's model."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Any) -> Any:
        return self.model(x)


def has_hooks(module: nn.Module) -> bool:
    state = vars(module)
    return any(map(state.get, _HOOKS)) or "forward" in state


def has_global_hooks() -> bool:
    return any(getattr(nn.modules.module, f"_global{name}") for name in _HOOKS)


def signature(module: nn.Module) -> tuple:
    """All that a graph takes for granted: which modules there are, their hooks and their settings."""
    state = vars(module)
    children = [signature(child) for child in state["_modules"].values() if child is not None]
    # PyTorch's own layers are called, not traced, and the kernels read their settings at each call.
    return module, has_hooks(module), () if _is_torchs(module) else tuple(_settings(module)), *children


def _is_torchs(module: nn.Module) -> bool:
    return type(module).__module__.startswith("torch.nn.")


def _settings(module: nn.Module) -> Iterator[tuple[str, Any]]:
    for name, value in vars(module).items():
        if name not in _BOOKKEEPING:
            yield name, _summarised(value)
    yield from ((name, value is None) for name, value in (module._parameters | module._buffers).items())


def _summarised(value: Any) -> Any:
    if type(value) in _SCALARS:
        return value
    if type(value) in (tuple, list, set):
        return tuple(map(_summarised, value))
    if type(value) is dict:
        return tuple(map(_summarised, value.items()))
    if isinstance(value, torch.Tensor) and not value.is_inference():
        return id(value), value._version
    return id(value)


class _Untraceable(BaseException):
    """Not an `Exception`, so that no `except` in a user's forward pass swallows it."""


class _Proxy(fx.Proxy):
    """Records `x += y` as the change in place that it is."""


def _in_place(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: self.tracer.create_proxy("call_function", function, (self, other), {})


for _function in operator.iadd, operator.isub, operator.imul, operator.itruediv:
    setattr(_Proxy, f"__{_function.__name__}__", _in_place(_function))


def _random_state() -> tuple:
    generator, keys, *position = np.random.get_state()
    return random.getstate(), (generator, list(keys), *position), torch.get_rng_state().tolist()


def _restore_random_state(state: tuple) -> None:
    random.setstate(state[0])
    np.random.set_state(state[1])
    torch.set_rng_state(torch.tensor(state[2], dtype=torch.uint8, device="cpu"))


class _Tracer(fx.Tracer):
    proxy_buffer_attributes = True

    def __init__(self, whole: dict[nn.Module, str]) -> None:
        super().__init__()
        self.whole = whole
        self.thread = threading.get_ident()

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        if has_hooks(m):
            self.whole[m] = "has hooks"
        return m in self.whole or (
            type(m) is not nn.Identity and super().is_leaf_module(m, module_qualified_name)
        )

    def getattr(self, attr: str, attr_val: Any, parameter_proxy_cache: dict[str, Any]) -> Any:
        # While it traces, torch.fx intercepts modules in every thread.
        if threading.get_ident() != self.thread:
            return attr_val
        return super().getattr(attr, attr_val, parameter_proxy_cache)

    def call_module(
        self, m: nn.Module, forward: Callable[..., Any], args: tuple, kwargs: dict[str, Any]
    ) -> Any:
        if threading.get_ident() != self.thread:
            return forward(*args, **kwargs)
        if self.is_leaf_module(m, self.path_of_module(m)):
            return super().call_module(m, forward, args, kwargs)

        settings, drawn = list(_settings(m)), _random_state()
        state = {name: copy.copy(v) if type(v) in _CONTAINERS else v for name, v in vars(m).items()}
        try:
            result = super().call_module(m, forward, args, kwargs)
        except Exception as error:
            self.whole[m] = f"cannot be traced ({str(error).partition(chr(10))[0][:80]})"
        finally:
            if list(_settings(m)) != settings:
                self.whole[m] = "stores values as it runs"
                _restore(m, state)
        if _random_state() != drawn:
            self.whole[m] = "draws random numbers in Python"
            _restore_random_state(drawn)
        if m in self.whole:
            raise _Untraceable
        return result


def _restore(module: nn.Module, state: dict[str, Any]) -> None:
    """Undo what a traced forward pass stored, in the same lists and dictionaries as before."""
    current = vars(module)
    for name in current.keys() - state.keys():
        del current[name]
    for name, value in state.items():
        if type(value) in _CONTAINERS and type(current.get(name)) is type(value):
            current[name].clear()
            (current[name].extend if type(value) is list else current[name].update)(value)
        else:
            current[name] = value


def trace(holder: Holder) -> tuple[fx.Graph, dict[nn.Module, str]]:
    """The graph, and why each module that it calls whole was not looked into."""
    whole: dict[nn.Module, str] = {}
    with _tracing:
        while True:
            try:
                return _Tracer(whole).trace(holder), whole
            except _Untraceable:
                continue
            except Exception:  # The model returned something that a graph cannot hold.
                if holder.model in whole:
                    raise
                whole[holder.model] = "cannot be traced (its result is not made of tensors)"
