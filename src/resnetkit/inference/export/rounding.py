"""Rounds filters to the quantiser's own grid beforehand, so that their errors cancel instead of adding up.

Maps have a large mean after a ReLU, and neighbouring pixels are alike. Plain rounding therefore shifts each
output channel as a whole, and a deep network adds those shifts up.
"""

from collections.abc import Iterable

import numpy as np
import onnx
from onnx import numpy_helper

from resnetkit.inference.export.checking import Runtime

LEVELS = 64  # on each side of zero: ONNX Runtime's reduced range, scaled by each filter's largest weight


def with_rounded_filters(network: onnx.ModelProto, batches: Iterable[np.ndarray]) -> onnx.ModelProto:
    """A copy whose biases make up for the mean effect of the rounding on `batches` (Nagel et al. 2019)."""
    result = _copy(network)
    stored = {tensor.name: tensor for tensor in result.graph.initializer}
    exact = {name: numpy_helper.to_array(tensor) for name, tensor in stored.items()}
    convolutions = [
        node
        for node in result.graph.node
        if node.op_type == "Conv" and all(name in exact for name in node.input[1:] if name)
    ]
    means = _channel_means(network, sorted({node.input[0] for node in convolutions}), batches)
    for node in convolutions:
        source, weight, bias = (*node.input, "")[:3]
        filters = rounded(exact[weight])
        errors = (filters - exact[weight]).reshape(*filters.shape[:2], -1).sum(2)
        by_group = means[source].reshape(-1, filters.shape[1])
        shift = (errors * by_group.repeat(len(filters) // len(by_group), axis=0)).sum(1)
        stored[weight].CopyFrom(numpy_helper.from_array(filters, weight))
        corrected = numpy_helper.from_array(exact.get(bias, np.float32(0)) - shift, f"{node.name}/bias")
        result.graph.initializer.append(corrected)  # a new tensor: layers with equal biases share the old one
        node.input[:] = [source, weight, corrected.name]
    used = {name for node in result.graph.node for name in node.input}
    for name in stored.keys() - used:
        result.graph.initializer.remove(stored[name])
    return result


def rounded(filters: np.ndarray) -> np.ndarray:
    """Filters (out, in, h, w) on the grid, with each h x w kernel's sum kept to within half a step."""
    kernels = filters.reshape(*filters.shape[:2], -1)
    step = np.abs(kernels).max((1, 2), keepdims=True).clip(min=1e-30) / LEVELS
    levels = np.round(kernels / step)
    errors = levels - kernels / step
    excess = np.round(errors.sum(2, keepdims=True))
    # The weights that were rounded furthest in the direction of the excess go the other way.
    rank = (-errors * np.sign(excess)).argsort(2).argsort(2)
    levels -= np.sign(excess) * (rank < np.abs(excess))
    return (levels * step).reshape(filters.shape)


def _channel_means(
    network: onnx.ModelProto, maps: list[str], batches: Iterable[np.ndarray]
) -> dict[str, np.ndarray]:
    if not maps:
        return {}
    tapped = _copy(network)
    del tapped.graph.output[:]
    tapped.graph.output.extend(onnx.ValueInfoProto(name=name) for name in maps)
    run = Runtime(tapped)
    rows = [[found.reshape(*found.shape[:2], -1).mean(2) for found in run(batch)] for batch in batches]
    return {name: np.concatenate([row[place] for row in rows]).mean(0) for place, name in enumerate(maps)}


def _copy(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy
