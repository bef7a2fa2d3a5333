"""The back end: replaces a graph's convolutions, batch norms, adds, activations and pools with the kernels.

A value that the kernels made is *internal*: it is channels-last, and its last steps may be put off. It stays
so only if each of its readers is known to give the same result for any layout and to keep no alias of it.
Otherwise it is exposed where it is made, as the very tensor that the plain model would have had, and all its
readers get that tensor. So views, writes in place, hooks and outputs need no rules of their own.
"""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils.checkpoint import checkpoint

from resnetkit.acceleration import layouts
from resnetkit.acceleration.coverage import Coverage, report
from resnetkit.acceleration.operations import (
    Kind,
    example,
    is_harmless,
    layout_of,
    name_of,
    operation_of,
    out_of_place,
    per_channel_operand,
    writes,
)
from resnetkit.kernels import operators
from resnetkit.kernels.activations import RELU, Activation, Curve
from resnetkit.kernels.checks import halves
from resnetkit.kernels.finishing import FinishedConvolution
from resnetkit.kernels.layers import Norm, convolution_in
from resnetkit.kernels.pending import tensor
from resnetkit.kernels.perceptron import perceptron
from resnetkit.kernels.processor import INT16_GAIN
from resnetkit.kernels.startup import prepare
from resnetkit.support.console import ConsoleProgress

_NAMES = {
    Kind.CONVOLUTION: "convolution",
    Kind.LINEAR: "linear layer",
    Kind.NORM: "batch norm",
    Kind.POOL: "max pool",
    Kind.AVERAGE: "average pool",
    Kind.ADD: "add",
}
_OPERATORS: dict[Kind, Callable[..., Any]] = {
    Kind.NORM: operators.batch_norm,
    Kind.POOL: operators.max_pool,
    Kind.AVERAGE: operators.average_pool,
    Kind.ACTIVATION: operators.activate,
}
_RIDERS = Kind.ADD, Kind.ACTIVATION, Kind.AVERAGE  # These gain only where they join other work on a map.


def backend(
    captured: fx.GraphModule, example_inputs: list[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="resnetkit")` calls with each graph that it captures."""
    rewriter = Rewriter(captured, **options or {})
    forward = rewriter.rewrite().forward
    coverage = rewriter.coverage
    if coverage.fused:
        prepare(ConsoleProgress())

    def run(*inputs: Any) -> Any:
        report(coverage)
        return forward(*inputs)

    return run


def _is_activation(x: Any) -> bool:
    return isinstance(x, Tensor) and not isinstance(x, nn.Parameter) and (x.requires_grad or x.dim() > 1)


class Rewriter:
    """Copies a graph node by node."""

    def __init__(self, captured: fx.GraphModule, precision: str = "float32") -> None:
        self.precision, self.conv = precision, convolution_in(precision)
        self.captured, self.graph, self.coverage = captured, fx.Graph(), Coverage()
        if precision == "int16" and INT16_GAIN == 1:
            self.coverage.notes.append("This processor is no faster in int16, so the kernels use float32.")
        nodes = list(captured.graph.nodes)
        self.operations = {node: operation_of(node) for node in nodes}
        # Work is put off only within a stretch of nodes that write nothing and change no mode. A node that
        # does is the last of its stretch. A write that can be made out of place is none.
        self.stretch: dict[fx.Node, int] = {}
        self.functional: set[fx.Node] = set()
        self._find_stretches(nodes)

        self.values: dict[fx.Node, fx.Node] = {}
        self.internal: set[fx.Node] = set()
        self.pending: set[fx.Node] = set()  # of the internal values, those that may not be computed yet
        # Chains of nodes that one call replaces, by their last node, where all their arguments are known.
        self.chains: dict[fx.Node, list[fx.Node]] = {}
        self.chained: set[fx.Node] = set()

    def _find_stretches(self, nodes: list[fx.Node]) -> None:
        number = 0
        for node in nodes:
            self.stretch[node] = number
            if writes(node) and self._may_be_functional(node):
                self.functional.add(node)
            elif not is_harmless(node):
                number += 1

    def _may_be_functional(self, node: fx.Node) -> bool:
        """Whether nothing else can see the tensor that the node writes."""
        x: Any = node.args[0] if node.args else None
        if self.operations[node].kind is Kind.OTHER or example(x) is not example(node):
            return False
        fresh = self.operations[x].kind is not Kind.OTHER and (x in self.functional or not writes(x))
        return fresh and self._only_user(x) is node

    def _only_user(self, node: fx.Node) -> fx.Node | None:
        users = list(node.users)
        return users[0] if len(users) == 1 and self.stretch[users[0]] == self.stretch[node] else None

    def rewrite(self) -> fx.GraphModule:
        for node in self.captured.graph.nodes:
            if node not in self.chained:
                self._plan_chain(node)
            if node in self.chains and self.operations[node].kind is Kind.LINEAR:
                self._fuse_linear(self.chains[node])
            elif node in self.chains:
                self._fuse(node, self.chains[node])
            elif node not in self.chained:
                self._copy(node)
            if node in self.internal and not all(self._may_read(user, node) for user in node.users):
                self.values[node] = self._call(layouts.exposed, self.values[node], layout_of(node))
                self.internal.remove(node)
                self.pending.discard(node)
        for node in self.graph.nodes:
            node.meta.clear()  # The examples would be kept alive.
            if node.op == "get_attr" and not node.users:
                self.graph.erase_node(node)
        return fx.GraphModule(self.captured, self.graph)

    def _may_read(self, user: fx.Node, node: fx.Node) -> bool:
        if self.operations[user].kind in (Kind.OTHER, Kind.LINEAR):
            return False
        return user in self.functional or example(user) is not example(node)

    def _is(self, node: fx.Node | None, kind: Kind) -> bool:
        if node is None or node in self.chained or self.operations[node].kind is not kind:
            return False
        return node in self.functional or not writes(node)

    def _plan_chain(self, node: fx.Node) -> None:
        """Find the nodes, from this one on, that one of the kernels' operators can replace."""
        kind, reads_pending = self.operations[node].kind, self.pending & set(node.all_input_nodes)
        if kind is Kind.CONVOLUTION:
            chain = self._convolution_chain(node)
        elif kind is Kind.LINEAR:
            chain = self._linear_chain(node)
        elif kind in (Kind.NORM, Kind.POOL) or (reads_pending and kind in _RIDERS and self._is(node, kind)):
            chain = [node]
        else:
            return
        self.chains[chain[-1]] = chain
        self.chained.update(chain)

    def _convolution_chain(self, node: fx.Node) -> list[fx.Node]:
        """A convolution takes in a 2x2 pool and a norm, or without gradients a norm, an add and a ReLU."""
        chain = [node]

        def after(kind: Kind) -> Any:
            user = self._only_user(chain[-1])
            return user if self._is(user, kind) else None

        if pooled := (pool := after(Kind.POOL)) and halves(self.operations[pool].layer):
            chain.append(pool)
        if (norm := after(Kind.NORM)) and norm.args[0] is chain[-1]:
            chain.append(norm)
        else:
            chain += self._frozen_norm(chain[-1])
        if not pooled and not (norm and self.operations[norm].layer.training):
            for kind in Kind.ADD, Kind.ACTIVATION:
                user = after(kind)
                distinct = user and len(user.all_input_nodes) == (2 if kind is Kind.ADD else 1)
                finishes = distinct and self.operations[user].layer in (None, RELU)
                if finishes and user is chain[-1].next and not example(user).requires_grad:
                    chain.append(user)
        return chain

    def _linear_chain(self, node: fx.Node) -> list[fx.Node]:
        """Linear layers with activations between them."""
        activation: Any = self._only_user(node)
        following: Any = self._only_user(activation) if self._is(activation, Kind.ACTIVATION) else None
        if not self._is(following, Kind.LINEAR):
            return [node]
        return [node, activation, *self._linear_chain(following)]

    def _fuse_linear(self, chain: list[fx.Node]) -> None:
        layers = [self.operations[node].layer for node in chain]
        steps = [self._layer(each if isinstance(each, Activation) else self.conv(*each)) for each in layers]
        self.values |= dict.fromkeys(chain, self._call(perceptron, self._tensor(chain[0].args[0]), *steps))
        self.coverage.fused.update(map(self._name, chain))

    def _frozen_norm(self, x: fx.Node) -> list[fx.Node]:
        """The two nodes of `x * scale + shift`, which is how detectors' backbones write batch norm."""
        chain = [x]
        for name in "mul", "add":
            user = self._only_user(chain[-1])
            if user is None or user in self.chained or not per_channel_operand(user, name, chain[-1]):
                return []
            if writes(user) and user not in self.functional:
                return []
            chain.append(user)
        return chain[1:]

    def _fuse(self, last: fx.Node, chain: list[fx.Node]) -> None:
        first = chain[0]
        kind, layer, _ = self.operations[first]
        source: Any = first.args[0]
        x = self._input(source, first)
        if kind is Kind.CONVOLUTION:
            value = self._convolution(x, chain, shared=len(source.users) > 1)
        elif kind is Kind.ADD:
            value = self._call(operators.add, x, self._input(first.args[1], first))
        else:
            value = self._call(_OPERATORS[kind], x, self._layer(layer))
        self.coverage.fused[self._name(first)] += 1
        self.values |= dict.fromkeys(chain, value)
        self.internal.add(last)
        self.pending.add(last)

    def _name(self, node: fx.Node) -> str:
        kind, layer, _ = self.operations[node]
        if kind is Kind.ACTIVATION:
            return "ReLU" if layer == RELU else Curve(layer.curve).name.lower()
        return "subsample" if name_of(node) == "getitem" else _NAMES[kind]

    def _convolution(self, x: fx.Node, chain: list[fx.Node], shared: bool) -> fx.Node:
        layer, norm, shortcut = self._layer(self.conv(*self.operations[chain[0]].layer)), None, None
        kinds, training = [], False
        steps = pairwise(chain)
        for before, node in steps:
            kind, settings, _ = self.operations[node]
            if scale := per_channel_operand(node, "mul", before):
                shift = per_channel_operand(next(steps)[1], "add", node)
                kind, norm = Kind.NORM, self._call(Norm.affine, self._tensor(scale), self._tensor(shift))
            elif kind is Kind.NORM:
                norm, training = self._layer(settings), settings.training
            elif kind is Kind.ADD:
                shortcut = self._input(next(each for each in node.args if each is not before), node)
            kinds.append(kind)
        self.coverage.fused.update(_NAMES.get(kind, "ReLU") for kind in kinds)
        if Kind.POOL in kinds:
            return self._call(operators.pooled_convolution, x, layer, norm, shared)
        if training or example(chain[-1]).requires_grad:
            return self._call(operators.convolution, x, layer, norm, shared)
        fixed = all(each is None or each.op == "get_attr" for each in (layer, norm))
        return self._call(
            FinishedConvolution(Kind.ACTIVATION in kinds, fixed).apply, x, layer, norm, shortcut, shared
        )

    def _layer(self, layer: Any) -> fx.Node:
        """A layer's arguments as one value. Where all are attributes of the graph, it is one too."""
        if not all(each.op == "get_attr" for each in layer if isinstance(each, fx.Node)):
            return self._call(type(layer), *fx.map_arg(tuple(layer), self._tensor))
        name = f"layer{len(self.graph.nodes)}"
        values = fx.map_arg(tuple(layer), lambda each: getattr(self.captured, str(each.target)))  # type: ignore
        setattr(self.captured, name, type(layer)(*values))
        return self.graph.create_node("get_attr", name)

    def _copy(self, node: fx.Node) -> None:
        if not is_harmless(node) and node not in self.functional:
            self._compute_pending()
        kind, _, obstacle = self.operations[node]
        on_internal = kind is not Kind.OTHER and not self.internal.isdisjoint(node.all_input_nodes)
        in_place = writes(node) and node not in self.functional

        def argument(each: fx.Node) -> fx.Node:
            admitting = on_internal and not in_place and each not in self.internal
            return self._input(each, node) if admitting else self._tensor(each)

        if name_of(node) == "tag_activation_checkpoint":
            self.values[node] = self._checkpoint(node)
            return
        if node in self.functional and on_internal:
            function, args, kwargs = out_of_place(node)
            self.values[node] = self.graph.call_function(function, *fx.map_arg((args, kwargs), argument))
        else:
            self.values[node] = self.graph.node_copy(node, argument)
        if on_internal and not in_place and layout_of(node):
            self.internal.add(node)
        if node.op.startswith("call") and self._is_work(node):
            self.coverage.left[name_of(node) + (f" with {obstacle}" if obstacle else "")] += 1

    def _is_work(self, node: fx.Node) -> bool:
        """Sizes, switches of mode and counters of batches are not worth a reader's attention."""
        result = example(node)
        if isinstance(result, torch.Size) or (writes(node) and result.dtype is torch.int64):
            return False
        return isinstance(result, Tensor | tuple | list)

    def _checkpoint(self, node: fx.Node) -> fx.Node:
        """The captured form is made for a compiler: it ignores the options, and redraws dropout's masks."""
        body: Any = node.args[0]
        inner = Rewriter(getattr(self.captured, body.target), self.precision)
        forward = inner.rewrite().forward
        self.coverage = Coverage.total([self.coverage, inner.coverage])
        options: dict[str, Any] = dict(node.kwargs)
        if context := inner.captured.meta.get("_checkpoint_context_fn"):
            forward, options["context_fn"] = inner.captured.forward, context

        # Capture made arguments of the parameters and buffers too. A checkpoint would refuse their updates.
        saved = [place for place, each in enumerate(node.args[1:]) if _is_activation(example(each))]

        def checkpointed(*arguments: Any) -> Any:
            others = [None if place in saved else each for place, each in enumerate(arguments)]

            def part(*activations: Tensor) -> Any:
                given = dict(zip(saved, activations, strict=True))
                return forward(*(given.get(place, each) for place, each in enumerate(others)))

            return checkpoint(part, *(arguments[place] for place in saved), **options)

        return self._call(checkpointed, *fx.map_arg(node.args[1:], self._tensor))

    def _compute_pending(self) -> None:
        for node in sorted(self.pending):
            if any(user not in self.values for user in node.users):
                self.values[node] = self._tensor(node)
        self.pending.clear()

    def _input(self, node: Any, reader: fx.Node) -> fx.Node:
        """A value for a reader whose gradient may be channels-last."""
        x, layout = example(node), layout_of(reader) or layout_of(node)
        learns = isinstance(x, Tensor) and x.dim() == 4 and x.requires_grad
        if learns and layout and node not in self.internal:
            return self._call(layouts.admitted, self.values[node], layout)
        return self.values[node]

    def _tensor(self, node: Any) -> fx.Node:
        return self._call(tensor, self.values[node]) if node in self.pending else self.values[node]

    def _call(self, function: Callable[..., Any], *arguments: Any) -> fx.Node:
        return self.graph.call_function(function, arguments)
