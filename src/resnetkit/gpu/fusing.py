"""Puts one of our networks on the fused layers. Its forward pass must not depend on the data."""

import operator

from torch import Tensor, fx, nn

from resnetkit.gpu.layers import norm_and_activate, whiten_and_activate
from resnetkit.models import Network

ACTIVATIONS = {nn.ReLU: "relu", nn.SiLU: "silu"}


class Fused(nn.Module):
    """Computes what `network` does, with its very layers, and lists its parameters in the same order."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        graph = fx.Tracer().trace(network)
        for node in list(graph.nodes):
            if isinstance(self._layer(node), nn.BatchNorm2d):
                self._fuse_norm(graph, node)
            elif node.target == "whiten":
                self._fuse_stem(graph, node)
        self._run = fx.GraphModule(network, graph).forward

    def forward(self, images: Tensor) -> Tensor:
        return self._run(images)

    def _fuse_norm(self, graph: fx.Graph, norm: fx.Node) -> None:
        chain, shortcut = [norm], None
        before, after = norm.all_input_nodes[0], _only_user(norm)
        pool = self._layer(before)
        pools = isinstance(pool, nn.MaxPool2d) and (pool.kernel_size, pool.stride, pool.padding) == (2, 2, 0)
        if pools := pools and _only_user(before) is norm:
            chain.insert(0, before)
        if after and after.target is operator.add and after.args[0] is norm:
            chain.append(after)
            shortcut = after.args[1]
        activation = self._join_activation(chain)
        with graph.inserting_before(chain[-1]):
            arguments = chain[0].args[0], graph.get_attr(str(norm.target)), shortcut, pools, activation
            _replace(chain, graph.call_function(norm_and_activate, arguments))

    def _fuse_stem(self, graph: fx.Graph, conv: fx.Node) -> None:
        chain = [conv.all_input_nodes[0], conv]
        activation = self._join_activation(chain)
        with graph.inserting_before(chain[-1]):
            arguments = chain[0].args[0], graph.get_attr("pad"), graph.get_attr("whiten"), activation
            _replace(chain, graph.call_function(whiten_and_activate, arguments))

    def _join_activation(self, chain: list[fx.Node]) -> str:
        """Add to `chain` the activation that alone uses its result, if there is one, and name it."""
        after = _only_user(chain[-1])
        if after and (name := ACTIVATIONS.get(type(self._layer(after)))):  # type: ignore[arg-type]
            chain.append(after)
            return name
        return ""

    def _layer(self, node: fx.Node) -> nn.Module | None:
        return self.network.get_submodule(str(node.target)) if node.op == "call_module" else None


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _replace(chain: list[fx.Node], fused: fx.Node) -> None:
    chain[-1].replace_all_uses_with(fused)
    for node in reversed(chain):
        fused.graph.erase_node(node)
