"""What a graph's first layers say about the sizes that its placeholder leaves open."""

import math
from dataclasses import replace

from doctor.formats.graphdef.graph import PASS_THROUGH, GraphIndex, NodeDef, attr, data_inputs, node_of, stored
from doctor.ports import Port
from doctor_fixers.sources.tensorflow.frozen.interface import Network

_CONVOLUTION_RANKS = {"Conv2D": 4, "DepthwiseConv2dNative": 4, "Conv3D": 5}
_PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2")
_ELEMENTWISE = (
    *PASS_THROUGH, "Abs", "Add", "AddN", "AddV2", "BiasAdd", "Cast", "Ceil", "ClipByValue", "Cos", "Div", "DivNoNan",
    "Elu", "Erf", "Exp", "Floor", "LeakyRelu", "Log", "Log1p", "Maximum", "Minimum", "Mul", "Neg", "Pow", "RealDiv",
    "Reciprocal", "Relu", "Relu6", "Round", "Rsqrt", "Selu", "Sigmoid", "Sign", "Sin", "Softplus", "Softsign", "Sqrt",
    "Square", "SquaredDifference", "Sub", "Tanh",
)  # fmt: skip
# Prefixes, for the sake of versions and 3D forms. These keep the channels of their first input.
_SPATIAL = ("AvgPool", "CropAndResize", "FusedBatchNorm", "LRN", "MaxPool", "Resize", "SpaceToBatch")


def with_solved_sizes(network: Network, port: Port) -> Port:
    if port.shape is None or port.shape[-1:] == (None,):
        depth = _filter_depth(network, port)
        port = replace(port, channels=depth or _row_length(network, port))
        if port.shape is None and depth and (size := _flattened_from(network, port)):
            return replace(port, example=(1, *size, depth))
    if port.shape is not None and len(port.shape) == 4 and port.shape[1:3] == (None, None):
        return replace(port, usual=_resized_to(network, port) or _flattened_from(network, port))
    return port


def _flattened_from(network: Network, port: Port) -> tuple[int, ...] | None:
    """The side of a square picture that the convolutions and pools turn into what the first dense layer takes."""
    graph = GraphIndex(network.proto)
    dense = next((node for node in network.proto.node if node.op in _PRODUCTS), None)
    weights = stored(graph, dense.input[1]) if dense else None
    if dense is None or weights is None:
        return None
    side, node = None, graph.producer(dense.input[0])
    windows = []
    for _ in graph.nodes:
        if node is None or not node.input or node.op == "Mean":
            break
        if node.op == "Conv2D" and (kernel := stored(graph, node.input[1])) is not None:
            side = side or math.sqrt(weights.shape[0] / kernel.shape[3])
            windows.append((kernel.shape[0], node))
        elif node.op in ("AvgPool", "MaxPool"):
            windows.append((attr(node, "ksize").list.i[1], node))
        node = graph.producer(node.input[0])
    if not side or not side.is_integer() or node is None or node.name != node_of(network.inputs[port.name]):
        return None
    size = int(side)
    for window, layer in windows:
        stride = attr(layer, "strides").list.i[1]
        size = size * stride if attr(layer, "padding").s == b"SAME" else (size - 1) * stride + window
    return size, size


def _resized_to(network: Network, port: Port) -> tuple[int, ...] | None:
    """The height and width that a picture of any size is given before its first convolution."""
    graph = GraphIndex(network.proto)
    resizer = next((node for node in network.proto.node if node.op.startswith("Resize")), None)
    before = graph.upstream(resizer.input[:1]) if resizer else []
    is_first = node_of(network.inputs[port.name]) in {n.name for n in before} and not any(
        "Conv" in n.op for n in before
    )
    size = stored(graph, resizer.input[1]) if resizer and is_first else None
    return tuple(size.tolist()) if size is not None and size.shape == (2,) and size.min() > 0 else None


def _row_length(network: Network, port: Port) -> int | None:
    """From the first dense layer, or from the Reshape that turns rows into pictures or sequences."""
    graph = GraphIndex(network.proto)
    pending = [node_of(network.inputs[port.name])]
    for name in pending:
        for node in graph.readers.get(name, ()):
            if node.op in _ELEMENTWISE and node.name not in pending:
                pending.append(node.name)
            elif node.op in (*_PRODUCTS, "Reshape") and (operand := stored(graph, node.input[1])) is not None:
                if node.op in _PRODUCTS and not (attr(node, "transpose_a").b or attr(node, "adj_x").b):
                    return operand.shape[-1 if attr(node, "transpose_b").b or attr(node, "adj_y").b else -2]
                # Rows that are cut into shorter rows may have any length.
                is_unfolded = port.shape is None or (len(port.shape) == 2 and operand.size > 3)
                if node.op == "Reshape" and is_unfolded and operand.size > 1 and operand[1:].min() > 0:
                    return int(operand[1:].prod())
    return None


def _filter_depth(network: Network, port: Port) -> int | None:
    """The depth of the filter that reads the input's last axis."""
    graph, seen = GraphIndex(network.proto), set[str]()
    for convolution in network.proto.node:
        if convolution.op not in _CONVOLUTION_RANKS or attr(convolution, "data_format").s.startswith(b"NC"):
            continue
        pending = [(convolution.input[0], _CONVOLUTION_RANKS[convolution.op])]
        while pending:
            name, rank = pending.pop()
            if (node := graph.producer(name)) is None or node.name in seen:
                continue
            seen.add(node.name)
            if node.name == node_of(network.inputs[port.name]):
                weights = stored(graph, convolution.input[1])
                return weights.shape[-2] if weights is not None and weights.ndim > 2 else None
            pending += _with_same_channels(graph, node, rank)
    return None


def _with_same_channels(graph: GraphIndex, node: NodeDef, rank: int) -> list[tuple[str, int]]:
    """The inputs whose last axis is the node's last axis, with their ranks."""
    inputs = data_inputs(node)
    if node.op in _ELEMENTWISE:
        return [(name, rank) for name in inputs]
    if node.op == "ExpandDims":
        axis = stored(graph, inputs[1])
        return [(inputs[0], rank - 1)] if axis is not None and not {-1, rank - 1} & set(axis.flat) else []
    if node.op in ("Pad", "PadV2", "MirrorPad"):
        widths = stored(graph, inputs[1])
        return [(inputs[0], rank)] if widths is not None and not widths.ravel()[-2:].any() else []
    return [(inputs[0], rank)] if node.op.startswith(_SPATIAL) else []
