"""What a graph's first layers say about the sizes that its placeholder leaves open."""

from doctor.formats.graphdef.graph import PASS_THROUGH, GraphIndex, NodeDef, attr, data_inputs, node_of, stored
from doctor.ports import Port
from doctor_fixers.sources.tensorflow.frozen.interface import Network

_CONVOLUTION_RANKS = {"Conv2D": 4, "DepthwiseConv2dNative": 4, "Conv3D": 5}
_ELEMENTWISE = (
    *PASS_THROUGH, "Abs", "Add", "AddN", "AddV2", "BiasAdd", "Cast", "Ceil", "ClipByValue", "Cos", "Div", "DivNoNan",
    "Elu", "Erf", "Exp", "Floor", "LeakyRelu", "Log", "Log1p", "Maximum", "Minimum", "Mul", "Neg", "Pow", "RealDiv",
    "Reciprocal", "Relu", "Relu6", "Round", "Rsqrt", "Selu", "Sigmoid", "Sign", "Sin", "Softplus", "Softsign", "Sqrt",
    "Square", "SquaredDifference", "Sub", "Tanh",
)  # fmt: skip
# Prefixes, for the sake of versions and 3D forms. These keep the channels of their first input.
_SPATIAL = ("AvgPool", "CropAndResize", "FusedBatchNorm", "LRN", "MaxPool", "Resize", "SpaceToBatch")


def resized_to(network: Network, port: Port) -> tuple[int, ...] | None:
    """The height and width that a picture of any size is given before its first convolution."""
    if port.shape is None or len(port.shape) != 4 or port.shape[1:3] != (None, None):
        return None
    graph = GraphIndex(network.proto)
    resizer = next((node for node in network.proto.node if node.op.startswith("Resize")), None)
    before = graph.upstream(resizer.input[:1]) if resizer else []
    is_first = node_of(network.inputs[port.name]) in {n.name for n in before} and not any(
        "Conv" in n.op for n in before
    )
    size = stored(graph, resizer.input[1]) if resizer and is_first else None
    return tuple(size.tolist()) if size is not None and size.shape == (2,) and size.min() > 0 else None


def channels_of(network: Network, port: Port) -> int | None:
    """The depth of the filter that reads the input's last axis, if that axis is open."""
    if port.shape is not None and port.shape[-1:] != (None,):
        return None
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
