"""Replaces a graph's convolutions, batch norms, adds, ReLUs and max pools with the kernels' operators."""

import operator
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx, nn
from torch.nn import functional

from resnetkit.kernels import operators
from resnetkit.kernels.checks import halves, obstacle
from resnetkit.kernels.finishing import FinishedConvolution
from resnetkit.kernels.pending import tensor

_RELUS = {functional.relu: False, torch.relu: False, "relu": False, torch.relu_: True, "relu_": True}
_ADDS = {operator.add: False, torch.add: False, "add": False, operator.iadd: True, "add_": True}


@dataclass
class Coverage:
    """What a rewrite put on the kernels, and what stays with PyTorch."""

    fused: Counter[str] = field(default_factory=Counter)
    left: Counter[str] = field(default_factory=Counter)
    missed: list[str] = field(default_factory=list)  # of those left, the uninspected ones with convolutions


def laid_out_like(value: Any, example: Any) -> Any:
    """The kernels make channels-last maps. Code that was given ordinary ones may need them back."""
    maps = all(isinstance(x, torch.Tensor) and x.dim() == 4 for x in (value, example))
    return value.contiguous() if maps and example.is_contiguous() else value


def _as_pool(node: fx.Node) -> nn.MaxPool2d | None:
    """The layer that does what a call of `max_pool2d` does, or the slicing of a shortcut without weights."""
    pool = None
    if node.target is functional.max_pool2d and len(node.all_input_nodes) == 1 and len(node.args) <= 2:
        pool = nn.MaxPool2d(*node.args[1:], **node.kwargs)  # type: ignore[arg-type]
    elif node.target is operator.getitem and [user.target for user in node.users] == [functional.pad]:
        match node.args[1]:
            case (_, _, slice(step=int(down)), slice(step=int(across))) as index if min(down, across) > 0:
                everything = slice(None)
                if index == (everything, everything, slice(None, None, down), slice(None, None, across)):
                    pool = nn.MaxPool2d(1, (down, across))
    return None if pool is None or obstacle(pool) else pool


def _function(node: fx.Node) -> Any:
    return node.target if node.op in ("call_function", "call_method") else None


def _addend(node: fx.Node) -> Any:
    """The second operand, if the node is a plain add."""
    return node.args[1] if _function(node) in _ADDS and len(node.args) == 2 and not node.kwargs else None


def _shortcut(node: fx.Node) -> fx.Node | None:
    """The other value, if the node adds one to the node before it and changes no other in place."""
    if _addend(node) is None or len(node.all_input_nodes) != 2:
        return None
    first, second = node.all_input_nodes
    return second if first is node.prev else None if _ADDS[node.target] else first


def _only_user(node: fx.Node) -> fx.Node | None:
    """The next node, if no other reads this one."""
    return node.next if list(node.users) == [node.next] else None


class Rewriter:
    """Copies a graph node by node. The kernels' results stay pending until PyTorch needs them."""

    def __init__(self, root: nn.Module, whole: dict[nn.Module, str]) -> None:
        self.root, self.whole = root, whole
        self.graph = fx.Graph()
        self.coverage = Coverage()
        self.values: dict[fx.Node, fx.Node] = {}
        self.pending: set[fx.Node] = set()
        # Pending maps that will read a tensor which other code can reach, and so change in place.
        self.exposed: list[fx.Node] = []

    def rewrite(self, graph: fx.Graph) -> fx.Graph:
        for node in graph.nodes:
            if node not in self.values and not self._fuse(node):
                self._copy(node)
        return self.graph

    def _layer(self, node: fx.Node, kind: type) -> Any:
        """The module that the node calls, if it is exactly of that kind and the kernels can run it."""
        if node.op != "call_module" or len(node.args) != 1 or node.kwargs:
            return None
        module = self.root.get_submodule(str(node.target))
        usable = type(module) is kind and module not in self.whole and not obstacle(module)
        return module if usable else None

    def _fuse(self, node: fx.Node) -> bool:
        if not node.args or not isinstance(x := node.args[0], fx.Node):
            return False
        alone = x in self.pending and len(x.users) == 1  # Then a change in place is seen by no one else.

        if self._layer(node, nn.Conv2d):
            self._fuse_convolution(node, shared=len(x.users) > 1)
        elif self._layer(node, nn.BatchNorm2d):
            self._emit(node, "batch norm", operators.batch_norm, self._module(node), exposed=True)
        elif self._layer(node, nn.MaxPool2d):
            self._emit(node, "max pool", operators.max_pool, self._module(node), exposed=False)
        elif pool := _as_pool(node):
            name = "max pool" if pool.kernel_size != 1 else "subsample"
            self._emit(node, name, operators.max_pool, self._constant(pool), exposed=False)
        elif x in self.pending and (in_place := self._relu_in_place(node)) is not None:
            if in_place and not alone:
                return False
            self._emit(node, "ReLU", operators.relu, exposed=x in self.exposed or not alone)
        elif isinstance(y := _addend(node), fx.Node):
            if not (alone if _ADDS[node.target] else x in self.pending or y in self.pending):
                return False
            self._emit(node, "add", operators.add, self.values[y], exposed=True)
        else:
            return False
        return True

    def _fuse_convolution(self, node: fx.Node, shared: bool) -> None:
        """Take in a 2x2 pool and the batch norm that follow, or without gradients, the add and the ReLU."""
        taken, layer, norm, shortcut = {"convolution": node}, self._layer(node, nn.Conv2d), None, None
        if (after := _only_user(node)) and (pool := self._layer(after, nn.MaxPool2d)) and halves(pool):
            taken["max pool"], after = after, _only_user(after)
        if after and (norm := self._layer(after, nn.BatchNorm2d)):
            taken["batch norm"], after = after, _only_user(after)
        x = self.values[node.all_input_nodes[0]]
        if torch.is_grad_enabled() or "max pool" in taken:
            function = operators.pooled_convolution if "max pool" in taken else operators.convolution
            value = self.graph.call_function(
                function, (x, self._constant(layer), self._constant(norm), shared)
            )
        else:
            if after and (other := _shortcut(after)):
                taken["add"], shortcut, after = after, self.values[other], _only_user(after)
            if after and self._relu_in_place(after) is not None:
                taken["ReLU"] = after
            finished = self._constant(FinishedConvolution(layer, norm, "ReLU" in taken))
            value = self.graph.call_method("apply", (finished, x, shortcut, shared))
        self.values |= dict.fromkeys(taken.values(), value)
        self.pending.update(taken.values())
        self.coverage.fused.update(list(taken))
        if shortcut is not None:
            self.exposed.append(list(taken.values())[-1])

    def _relu_in_place(self, node: fx.Node) -> bool | None:
        """None if the node is no ReLU."""
        if layer := self._layer(node, nn.ReLU):
            return layer.inplace
        if _function(node) in _RELUS:
            return _RELUS[node.target] or bool(node.kwargs.get("inplace")) or any(node.args[1:])
        return None

    def _module(self, node: fx.Node) -> fx.Node:
        return self._constant(self.root.get_submodule(str(node.target)))

    def _constant(self, value: Any) -> fx.Node:
        """As a plain attribute of the root, which is many times quicker to reach than a submodule."""
        name = f"constant{len(self.graph.nodes)}"
        vars(self.root)[name] = value
        return self.graph.create_node("get_attr", name)

    def _emit(
        self, node: fx.Node, name: str, function: Callable[..., Any], *rest: Any, exposed: bool
    ) -> None:
        self.values[node] = self.graph.call_function(function, (self.values[node.all_input_nodes[0]], *rest))
        self.pending.add(node)
        self.coverage.fused[name] += 1
        if exposed:
            self.exposed.append(node)

    def _copy(self, node: fx.Node) -> None:
        for earlier in self.exposed:
            if any(user not in self.values for user in earlier.users):
                self._tensor(earlier)
        self.exposed.clear()

        module = self.root.get_submodule(str(node.target)) if node.op == "call_module" else None
        foreign = node.op == "output" or (
            module in self.whole and not type(module).__module__.startswith("torch.")
        )
        copied = self.graph.node_copy(node, self._laid_out if foreign else self._tensor)
        if node.op == "call_method" and node.target == "view" and not isinstance(node.args[-1], torch.dtype):
            copied.target = "reshape"  # A channels-last map has no flat view.
        self.values[node] = copied
        if node.op.startswith("call"):
            self.coverage.left[self._describe(node, module)] += 1
        if module in self.whole and any(isinstance(layer, nn.Conv2d) for layer in module.modules()):
            self.coverage.missed.append(self._describe(node, module))

    def _tensor(self, node: fx.Node) -> fx.Node:
        value = self.values[node]
        return self.graph.call_function(tensor, (value,)) if node in self.pending else value

    def _laid_out(self, node: fx.Node) -> fx.Node:
        return self.graph.call_function(laid_out_like, (self._tensor(node), next(iter(self.graph.nodes))))

    def _describe(self, node: fx.Node, module: nn.Module | None) -> str:
        if module is None:
            return getattr(node.target, "__name__", str(node.target))
        if module in self.whole:
            name = str(node.target).partition(".")[2] or "the whole model"
            return f"{name}, which {self.whole[module]}"
        setting = obstacle(module)
        return type(module).__name__ + (f" with {setting}" if setting else "")
