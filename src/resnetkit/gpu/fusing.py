"""Puts one of our networks on the fused layers. Its forward pass must not depend on the data."""

import operator

from torch import Tensor, fx, nn

from resnetkit.gpu.layers import batch_norm, whiten_and_convolve
from resnetkit.models import Network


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
        if relu := isinstance(self._layer(after := _only_user(chain[-1])), nn.ReLU):
            chain.append(after)  # type: ignore[arg-type]
        with graph.inserting_before(chain[-1]):
            arguments = chain[0].args[0], graph.get_attr(str(norm.target)), shortcut, pools, relu
            _replace(chain, graph.call_function(batch_norm, arguments))

    def _fuse_stem(self, graph: fx.Graph, whiten: fx.Node) -> None:
        chain = [
            whiten.prev,
            whiten,
            whiten.next,
            whiten.next.next,
        ]  # with the pad, the ReLU and a convolution
        with graph.inserting_before(chain[-1]):
            layers = (graph.get_attr(name) for name in ("pad", "whiten", "layer1.conv"))
            _replace(chain, graph.call_function(whiten_and_convolve, (chain[0].args[0], *layers)))

    def _layer(self, node: fx.Node | None) -> nn.Module | None:
        return self.network.get_submodule(str(node.target)) if node and node.op == "call_module" else None


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _replace(chain: list[fx.Node], fused: fx.Node) -> None:
    chain[-1].replace_all_uses_with(fused)
    for node in reversed(chain):
        fused.graph.erase_node(node)
