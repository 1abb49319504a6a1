"""Normalisations from means."""

from doctor_fixers.onnx.build import Results, op
from doctor_fixers.onnx.domains import MICROSOFT, STANDARD
from doctor_fixers.onnx.graph import Node, Value
from doctor_fixers.onnx.lowering import lowering
from doctor_fixers.onnx.shaping import per_channel, reshape


def _standardised(x: Value, axes: list[int], epsilon: float, centre: bool = True) -> tuple[Value, Value, Value]:
    mean = op.ReduceMean(x, axes)
    centred = x - mean if centre else x
    deviation = op.Sqrt(op.ReduceMean(centred * centred, axes) + epsilon)
    return centred / deviation, mean, op.Reciprocal(deviation)


@lowering("BatchNormalization", ignores=["momentum"])
def batch_norm(node: Node) -> Results:
    """BatchNormalization as a scale and a shift."""
    scale = node[1] / op.Sqrt(node[4] + node.attr("epsilon"))
    return node[0] * per_channel(scale, node[0].rank) + per_channel(node[2] - node[3] * scale, node[0].rank)


@lowering(
    "LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization", domain=STANDARD, ignores=["stash_type"]
)
def layer_norm(node: Node) -> Results:
    """Layer normalisation from means."""
    axis = node.attr("axis", -1)
    axes = list(range(axis if axis < 0 else axis - node[0].rank, 0))
    centre = node.name == "LayerNormalization"
    normal, mean, inverse = _standardised(node[0], axes, node.attr("epsilon", 1e-5), centre)
    result = normal * node[1] + node[2] if node.input(2) else normal * node[1]
    return [result, mean, inverse] if centre else [result, inverse]


@lowering("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(node: Node) -> Results:
    """A fused residual and layer normalisation, taken apart."""
    centre = node.name == "SkipLayerNormalization"
    bias = node.input(4 if centre else 3)
    total = node[0] + node[1] + bias if bias else node[0] + node[1]
    normal, mean, inverse = _standardised(total, [-1], node.attr("epsilon", 1e-12), centre)
    return [normal * node[2] + node[3] if centre and node.input(3) else normal * node[2], mean, inverse, total]


@lowering("InstanceNormalization", "GroupNormalization")
def group_norm(node: Node) -> Results:
    """Instance or group normalisation from means."""
    x = node[0]
    if node.op == "InstanceNormalization":
        normal = _standardised(x, list(range(2, x.rank)), node.attr("epsilon"))[0]
    else:
        groups = op.Reshape(x, [0, node.attr("num_groups"), -1])
        normal = op.Reshape(_standardised(groups, [2], node.attr("epsilon"))[0], op.Shape(x))
    return normal * per_channel(node[1], x.rank) + per_channel(node[2], x.rank)


@lowering("InstanceNormalization")
def instance_norm_by_rows(node: Node) -> Results:
    """Instance normalisation on the rows of a matrix."""
    x = node[0]
    normal = reshape(_standardised(reshape(x, [x.dims[0] * x.dims[1], -1]), [1], node.attr("epsilon"))[0], x.dims)
    return normal * per_channel(node[1], x.rank) + per_channel(node[2], x.rank)


@lowering("LpNormalization")
def lp_norm(node: Node) -> Results:
    """LpNormalization from a reduction. A zero vector stays zero."""
    reduce = op.ReduceL1 if node.attr("p") == 1 else op.ReduceL2
    return node[0] / op.Max(reduce(node[0], [node.attr("axis")]), 1e-30)


@lowering("MeanVarianceNormalization")
def mean_variance_norm(node: Node) -> Results:
    """MeanVarianceNormalization from centred values."""
    axes = list(node.attr("axes")) or list(range(node[0].rank))
    centred = node[0] - op.ReduceMean(node[0], axes)
    return centred / (op.Sqrt(op.ReduceMean(centred * centred, axes)) + node.attr("epsilon"))
