"""What the nodes of a captured graph do, as far as the rewrite needs to know.

Capture runs the model on tensors without data, and leaves each result on its node as an example.
"""

import operator
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.nn import functional

from resnetkit.acceleration.layouts import strides_of
from resnetkit.kernels.activations import Activation, Curve
from resnetkit.kernels.checks import convolution_obstacle, is_plain_average, pool_obstacle
from resnetkit.kernels.layers import AveragePool, Conv, MaxPool, Norm
from resnetkit.kernels.perceptron import FEWEST_PIXELS

_LAYERS = {torch.conv2d: Conv, functional.batch_norm: Norm, functional.max_pool2d: MaxPool}
_OPERATORS = {"iadd": "add_", "isub": "sub_", "imul": "mul_", "itruediv": "div_", "truediv": "div"}

# Functions that give the same values for any layout, draw no random numbers, and return no view.
_ELEMENTWISE = {
    *("add", "sub", "mul", "div", "neg", "abs", "clamp", "square", "sqrt", "rsqrt", "exp", "pow"),
    *("relu", "relu6", "leaky_relu", "prelu", "elu", "selu", "celu", "gelu", "silu", "mish", "softplus"),
    *("sigmoid", "tanh", "hardtanh", "hardswish", "hardsigmoid"),
}
_SPATIAL = {
    *("conv2d", "conv_transpose2d", "batch_norm", "group_norm", "interpolate", "pad", "cat", "concat"),
    *("max_pool2d", "avg_pool2d", "adaptive_max_pool2d", "adaptive_avg_pool2d"),
}
_REDUCTIONS = {"mean", "sum", "amax", "amin", "size"}


class Kind(Enum):
    CONVOLUTION = auto()
    LINEAR = auto()  # on the last dimension of a map
    NORM = auto()
    POOL = auto()
    AVERAGE = auto()
    ACTIVATION = auto()
    ADD = auto()
    ANY_LAYOUT = auto()  # stays with PyTorch, which may be handed channels-last maps
    OTHER = auto()


class Operation(NamedTuple):
    kind: Kind
    layer: Any = None  # its arguments as a named tuple, with nodes in place of its tensors
    obstacle: str | None = None  # the setting that keeps such a layer off the kernels


def example(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, fx.Node) else None


def _hint(size: int | torch.SymInt) -> int:
    return int(size.node.hint or 0) if isinstance(size, torch.SymInt) else size


def shape_of(node: Any) -> tuple[int, ...]:
    """The sizes in this call. They may guide a choice, but later calls can have others."""
    return tuple(map(_hint, example(node).shape))


def layout_of(node: Any) -> torch.memory_format | None:
    """The layout of a float32 map on the CPU. None for any other value, and for unusual strides."""
    x = example(node)
    if not (isinstance(x, Tensor) and x.dim() == 4 and x.dtype is torch.float32 and x.device.type == "cpu"):
        return None
    if x.layout is not torch.strided:
        return None
    shape, strides = shape_of(node), tuple(map(_hint, x.stride()))
    layouts = torch.contiguous_format, torch.channels_last
    return next((layout for layout in layouts if strides == strides_of(shape, layout)), None)


def name_of(node: fx.Node) -> str:
    name = getattr(node.target, "__name__", str(node.target))
    return _OPERATORS.get(name, name)


def _is_built_in(node: fx.Node) -> bool:
    """Whether the node calls one of PyTorch's or Python's own functions, and so means what its name says."""
    if node.op != "call_function":
        return node.op == "call_method"
    name = getattr(node.target, "__name__", "")
    homes = torch, functional, torch._C._nn, operator
    return node.target is getattr or any(getattr(home, name, None) is node.target for home in homes)


def writes(node: fx.Node) -> bool:
    """Whether the node changes an argument in place. Such a call returns that very argument."""
    result = example(node)
    return isinstance(result, Tensor) and any(example(each) is result for each in node.all_input_nodes)


def is_harmless(node: fx.Node) -> bool:
    """Whether work on maps may be put off past the node: it changes no map and none of PyTorch's modes."""
    if node.op in ("placeholder", "get_attr"):
        return True
    result = example(node)
    if not _is_built_in(node) or result is None or isinstance(result, tuple | list):
        return False
    return not writes(node) or result.dtype is torch.int64  # as batch norm counts its batches


def out_of_place(node: fx.Node) -> tuple[Callable[..., Tensor], tuple, dict[str, Any]]:
    """The call that returns what an elementwise call in place would write."""
    name = name_of(node).removesuffix("_")
    if node.target is getattr(functional, name, None):  # Its last parameter is `inplace`.
        arguments = node.args[:-1] if node.args[-1] is True else node.args
        return getattr(functional, name), arguments, {k: v for k, v in node.kwargs.items() if k != "inplace"}
    return getattr(torch, name, None) or getattr(functional, name), node.args, dict(node.kwargs)


def operation_of(node: fx.Node) -> Operation:
    if not _is_built_in(node) or not node.args or {"out", "dtype"} & node.kwargs.keys():
        return Operation(Kind.OTHER)
    name, x = name_of(node).removesuffix("_"), node.args[0]
    if name in _REDUCTIONS and not (isinstance(example(node), Tensor) and example(node).dim() == 4):
        return Operation(Kind.ANY_LAYOUT)
    if pool := _subsampling(node):
        return Operation(Kind.POOL, pool)
    if layout_of(node) is None:
        return Operation(Kind.OTHER)
    if node.target in _LAYERS and _is_map(x):
        return _layer(_LAYERS[node.target](*node.args[1:], **node.kwargs))
    if node.target is functional.linear and _is_map(x) and _is_linear_on_pixels(node):
        return Operation(Kind.LINEAR, Conv(*node.args[1:]))  # type: ignore[arg-type]
    if node.target is functional.avg_pool2d and _is_map(x):
        average = AveragePool(*fx.map_arg(node.args[1:], _fixed), **fx.map_arg(node.kwargs, _fixed))  # type: ignore
        if is_plain_average(average):
            return Operation(Kind.AVERAGE, average)
    if writes(node) and not (name in _ELEMENTWISE and all(map(_is_float32, node.all_input_nodes))):
        return Operation(Kind.OTHER)
    if _is_map(x) and (activation := _activation(node)):
        return Operation(Kind.ACTIVATION, activation)
    if name == "add" and len(node.args) == 2 and not node.kwargs and all(map(_is_map, node.args)):
        return Operation(Kind.ADD if shape_of(x) == shape_of(node.args[1]) else Kind.ANY_LAYOUT)
    return Operation(Kind.ANY_LAYOUT if name in _ELEMENTWISE | _SPATIAL | _REDUCTIONS else Kind.OTHER)


def _is_linear_on_pixels(node: fx.Node) -> bool:
    dimensions = [example(each).dim() for each in node.args[1:] if each is not None]
    _, height, width, _ = shape_of(node)
    usual = not node.kwargs and dimensions in ([2], [2, 1]) and layout_of(node) is torch.contiguous_format
    return usual and height * width >= FEWEST_PIXELS


def _activation(node: fx.Node) -> Activation | None:
    name = name_of(node).removesuffix("_")
    before_inplace = node.args[1 : 1 + {"leaky_relu": 1, "hardtanh": 2}.get(name, 0)]
    match name, [*before_inplace, *(each for key, each in node.kwargs.items() if key != "inplace")]:
        case ("relu" | "relu6" | "hardswish" | "silu" | "gelu", []):
            return Activation(Curve[name.upper()])
        case ("hardtanh", [0, 6]):
            return Activation(Curve.RELU6)
        case ("leaky_relu", []):
            return Activation(Curve.LEAKY_RELU, 0.01)
        case ("leaky_relu", [int(leak) | float(leak)]):
            return Activation(Curve.LEAKY_RELU, float(leak))
        case ("gelu", ["none" | "tanh" as approximation]):
            return Activation(Curve.GELU if approximation == "none" else Curve.TANH_GELU)
    return None


def per_channel_operand(node: fx.Node, name: str, x: fx.Node) -> fx.Node | None:
    """The other operand, if the node multiplies `x` by, or adds to it, one number for each channel."""
    if not _is_built_in(node) or name_of(node).removesuffix("_") != name or node.kwargs:
        return None
    others = [each for each in node.args if each is not x]
    if len(node.args) != 2 or len(others) != 1 or not (layout_of(x) and layout_of(node)):
        return None
    other, channels = example(others[0]), shape_of(x)[1]
    if not isinstance(other, Tensor) or other.dtype is not torch.float32:
        return None
    # Sizes of 1 are never symbolic, so they hold for every call.
    fits = shape_of(others[0]) in ((1, channels, 1, 1), (channels, 1, 1))
    return others[0] if fits else None  # type: ignore[return-value]


def _is_float32(node: fx.Node) -> bool:
    return not isinstance(x := example(node), Tensor) or x.dtype is torch.float32


def _is_map(node: Any) -> bool:
    return isinstance(x := example(node), Tensor) and x.dim() == 4 and _is_float32(node)


def _layer(layer: Any) -> Operation:
    if isinstance(layer, Norm):
        return Operation(Kind.NORM, layer)
    if isinstance(layer, Conv):
        layer = Conv(layer.weight, layer.bias, *fx.map_arg(layer[2:], _fixed))  # type: ignore[misc]
        obstacle = convolution_obstacle(shape_of(layer.weight), *layer[2:])
    else:
        layer = MaxPool(*fx.map_arg(tuple(layer), _fixed))  # type: ignore[misc]
        obstacle = pool_obstacle(layer)
    kind = Kind.CONVOLUTION if isinstance(layer, Conv) else Kind.POOL
    return Operation(Kind.ANY_LAYOUT, None, obstacle) if obstacle else Operation(kind, layer)


def _fixed(setting: fx.Node) -> int:
    """Reading a symbolic integer makes the front end capture again when it has another value."""
    return int(example(setting))


def _subsampling(node: fx.Node) -> MaxPool | None:
    """A shortcut without weights takes every second pixel and pads the channels. That is a 1x1 pool."""
    if node.target is not operator.getitem or list(node.users) != [node.next] or not _is_map(node.args[0]):
        return None
    if name_of(node.next) != "pad" or operation_of(node.next).kind is Kind.OTHER:
        return None
    match node.args[1]:
        case (_, _, slice(step=int(down)), slice(step=int(across))) as index:
            everything = slice(None)
            if index == (everything, everything, slice(None, None, down), slice(None, None, across)):
                return MaxPool(1, (down, across))
    return None
