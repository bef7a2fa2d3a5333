"""Runs a model through the rewrite without `torch.compile`, whose capture would be most of a test's time."""

import copy

import torch
from torch import fx
from torch.overrides import TorchFunctionMode

from resnetkit.acceleration.rewriting import backend


class Recorder(TorchFunctionMode):
    """Writes down the calls that give a tensor, in the form that `torch.compile` would."""

    def __init__(self, inputs):
        super().__init__()
        self.graph, self.nodes = fx.Graph(), {}
        for number, tensor in enumerate(inputs):
            self.note(self.graph.placeholder(f"input{number}"), tensor)

    def note(self, node, tensor):
        node.meta["example_value"] = tensor
        self.nodes[id(tensor)] = node

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            parts = fx.node.map_aggregate((args, kwargs or {}), lambda part: self.nodes.get(id(part), part))
            if function is getattr(torch.Tensor, function.__name__, None):
                self.note(self.graph.call_method(function.__name__, *parts), result)
            else:
                self.note(self.graph.call_function(function, *parts), result)
        return result


def inputs_of(model, x):
    return [x, *model.parameters(), *model.buffers()]


def rewritten(model, example):
    """The model as it is now, on the kernels, as a function of its input."""
    twin = copy.deepcopy(model)
    with Recorder(inputs_of(twin, example)) as recorder:
        result = twin(example)
    recorder.graph.output(recorder.nodes[id(result)])
    forward = backend(fx.GraphModule({}, recorder.graph), [])
    return lambda x: forward(*inputs_of(model, x))
