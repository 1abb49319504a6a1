"""Builds our graph from a list of layers."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np

from doctor.formats.layered.network import Layer, LayeredSource
from doctor.ports import Dims
from doctor.registry import import_submodules
from doctor_fixers.onnx.build import Results, as_list, op, origin, rebuild, remake
from doctor_fixers.onnx.graph import Graph, Node, Value, constant

# Takes the layer, and then its inputs. Raises Decline if it needs a size that is open.
Builder = Callable[..., Value | Sequence[Value]]
_builders: dict[str, Builder] = {}


def builds(*kinds: str) -> Callable[[Builder], Builder]:
    def register(builder: Builder) -> Builder:
        _builders.update(dict.fromkeys(kinds, builder))
        return builder

    return register


@cache
def builders() -> dict[str, Builder]:
    import_submodules("doctor_fixers.sources.caffe.layers")
    return _builders


def weights(layer: Layer, index: int) -> np.ndarray:
    if index >= len(layer.blobs):
        raise layer.fault(f"needs {index + 1} sets of weights, and has {len(layer.blobs)}")
    blob = layer.blobs[index]
    return np.frombuffer(blob.content, blob.dtype).reshape(blob.shape).astype(np.float32, copy=False)


def sizes(value: Value, *axes: int) -> Value:
    """These sizes of a tensor, as a vector that is constant if they are known."""
    return op.Gather(op.Shape(value), list(axes))


def shaped(value: Value, *parts: Value | int) -> Value:
    """A reshape to numbers and vectors of sizes."""
    return op.Reshape(
        value, op.Concat(*(p if isinstance(p, Value) else constant([p], np.int64) for p in parts), axis=0)
    )


def build(source: LayeredSource, shapes: Mapping[str, Dims], pins: Mapping[str, np.ndarray]) -> Graph:
    inputs = [Value(np.float32, shape, name) for name, shape in shapes.items()]
    tensors = {value.name: value for value in inputs} | {name: constant(array) for name, array in pins.items()}
    for layer in source.layers:
        with origin(layer.name):
            results = _built(layer, [tensors[name] for name in layer.inputs])
        for name, value in zip(layer.outputs, results, strict=False):
            value.name = value.name or name
            tensors.setdefault(name, value)
    return Graph(inputs, [tensors[name] for name in source.outputs], source.outputs)


def _built(layer: Layer, inputs: list[Value]) -> list[Value]:
    builder = builders()[layer.kind]
    try:
        inspect.signature(builder).bind(layer, *inputs)
    except TypeError:
        raise layer.fault(f"cannot take {len(inputs)} inputs") from None
    misfit = f"does not fit its input {', '.join(map(repr, inputs))}"
    try:
        results = as_list(builder(layer, *inputs))
    except (ValueError, IndexError, TypeError, ZeroDivisionError) as error:
        # The settings are the user's text, so any of them may be of the wrong kind or out of range.
        raise layer.fault(f"{misfit}: {error}") from error
    if len(results) < len(layer.outputs):
        raise layer.fault(f"cannot give {len(layer.outputs)} outputs")
    if all(value.is_static for value in inputs) and not all(v.is_static and min(v.dims) > 0 for v in results):
        raise layer.fault(misfit)
    return results


def with_scales_folded(graph: Graph) -> Graph:
    """Normalisations and scales become part of the convolution before them, where nothing else reads that."""
    steps = {node for node in graph.nodes if node.op in ("Add", "Mul") and len(graph.users[node[0]]) == 1}
    return rebuild(graph, _into_convolution, only=steps)


def _into_convolution(node: Node) -> Results:
    convolution, operand = node[0].made_by("Conv"), node[1].const
    if not convolution or operand is None or convolution[1].const is None:
        return None
    kernels = convolution[1].array
    for_each_filter = (len(kernels), *[1] * (kernels.ndim - 2))
    if operand.shape not in ((), (1, *for_each_filter)):
        return None
    operand = np.broadcast_to(operand.ravel(), len(kernels))
    bias = convolution[2].array if convolution.input(2) else np.zeros(len(kernels), np.float32)
    if node.op == "Add":
        return remake(convolution, [convolution[0], kernels, bias + operand])
    return remake(convolution, [convolution[0], kernels * operand.reshape(*for_each_filter, 1), bias * operand])
