"""Graphs of our own networks, written down as they run.

`torch.compile` takes seconds to capture a graph, and checks in each call that it still holds. Our own layers
do the same operations for any batch, so for a copy that nobody can change, neither is needed.
"""

import operator
from collections.abc import Callable
from itertools import chain
from typing import Any

from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode

_LAYERS = (
    *(nn.Sequential, nn.Identity, nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.Linear, nn.Dropout3d),
    *(nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d, nn.ReplicationPad2d),
)


def is_recordable(model: nn.Module) -> bool:
    """Whether all the code of the model's forward pass is ours, or that of the layers which we build with."""

    def is_known(module: nn.Module) -> bool:
        own_code = (
            module._forward_hooks or module._forward_pre_hooks or any(map(callable, vars(module).values()))
        )
        return not own_code and (type(module) in _LAYERS or type(module).__module__.startswith("resnetkit."))

    return all(map(is_known, model.modules()))


class _Recorder(TorchFunctionMode):
    """Notes each call that gives a tensor, with that tensor as its example."""

    def __init__(self) -> None:
        super().__init__()
        self.graph = fx.Graph()
        self.nodes: dict[int, fx.Node] = {}  # by the `id` of the example, which the node keeps alive

    def note(self, node: fx.Node, example: Tensor) -> None:
        node.meta["example_value"] = example
        self.nodes[id(example)] = node

    def with_nodes(self, values: Any) -> Any:
        return fx.node.map_aggregate(values, lambda value: self.nodes.get(id(value), value))

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        if isinstance(result, Tensor):
            name, arguments = function.__name__, self.with_nodes((args, kwargs or {}))
            if name == "__getitem__":
                self.note(self.graph.call_function(operator.getitem, *arguments), result)
            elif name == "__get__":  # a property, such as `mT`
                attribute = function.__self__.__name__  # type: ignore[attr-defined]
                self.note(self.graph.call_function(getattr, (*arguments[0], attribute)), result)
            elif function is getattr(Tensor, name, None):
                self.note(self.graph.call_method(name, *arguments), result)
            else:
                self.note(self.graph.call_function(function, *arguments), result)
        return result


def record(model: nn.Module, example: Tensor) -> fx.GraphModule:
    """Run the model on `example`, and give what it did as a function of its input."""
    recorder, tensors = _Recorder(), nn.Module()
    recorder.note(recorder.graph.placeholder("x"), example)
    for number, tensor in enumerate(chain(model.parameters(), model.buffers())):
        setattr(tensors, f"tensor{number}", tensor)
        recorder.note(recorder.graph.get_attr(f"tensor{number}"), tensor)
    with recorder:
        result = model(example)
    recorder.graph.output(recorder.with_nodes(result))
    return fx.GraphModule(tensors, recorder.graph)
