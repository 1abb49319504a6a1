"""The direction in which an input must change to raise some of a graph's values.

It only has to point uphill, so it is exact for the operators that carry weights, and rough for the rest.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from doctor_fixers.onnx.build import make, op
from doctor_fixers.onnx.graph import Decline, Graph, Node, Value
from doctor_fixers.onnx.lowerings.convolutions import geometry
from doctor_fixers.onnx.shaping import inverse, part, require, reshape
from doctor_fixers.onnx.simplify.movement import slice_ranges

# Takes a node and the slope at its result, and gives the slope at its first operands.
Rule = Callable[[Node, Value], Value | Sequence[Value]]
_rules: dict[str, Rule] = {}
# A unit that is off passes a little, so that the climb can switch it on.
_LEAK = 0.02


def _rule(*ops: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _rules.update(dict.fromkeys(ops, rule))
        return rule

    return register


def gradient(graph: Graph, seeds: Mapping[Value, Value], wanted: Value) -> Value:
    """`seeds` are the slopes at some values of a graph with fixed shapes."""
    slopes = dict(seeds)
    for node in reversed(graph.giving(list(seeds)).nodes):
        if node.output not in slopes:
            continue
        try:
            found = _rules.get(node.op, _unchanged)(node, slopes[node.output])
        except Decline:
            continue
        for operand, slope in zip(node.operands, [found] if isinstance(found, Value) else found, strict=False):
            if operand.const is None:
                slopes[operand] = slopes[operand] + slope if operand in slopes else slope
    require(wanted in slopes, "no slope leads back to the input")
    return slopes[wanted]


@_rule("Reshape")
def _unchanged(node: Node, slope: Value) -> Value:
    require(node[0].size == slope.size)
    return reshape(slope, node[0].dims)


def _summed_to(slope: Value, operand: Value) -> Value:
    dims = [1] * (slope.rank - operand.rank) + operand.dims
    axes = [axis for axis, size in enumerate(dims) if size != slope.dims[axis]]
    return reshape(op.ReduceSum(slope, axes) if axes else slope, operand.dims)


@_rule("Add", "Max")
def _sum(node: Node, slope: Value) -> list[Value]:
    return [_summed_to(slope, operand) for operand in node.operands]


@_rule("Mul")
def _product(node: Node, slope: Value) -> list[Value]:
    return [_summed_to(slope * node[1], node[0]), _summed_to(slope * node[0], node[1])]


@_rule("Div")
def _quotient(node: Node, slope: Value) -> Value:
    return _summed_to(slope / node[1], node[0])


@_rule("Relu", "LeakyRelu", "PRelu", "Clip", "Elu", "Mish", "HardSwish")
def _rectifier(node: Node, slope: Value) -> Value:
    leak = node[1] if node.op == "PRelu" else node.attr("alpha", _LEAK)
    return op.Where(op.Greater(node[0], 0), slope, slope * leak)


@_rule("Sigmoid")
def _sigmoid(node: Node, slope: Value) -> Value:
    return slope * node.output * (1 - node.output)


@_rule("Softmax")
def _softmax(node: Node, slope: Value) -> Value:
    weighted = slope * node.output
    return weighted - node.output * op.ReduceSum(weighted, [node.attr("axis")])


@_rule("Conv")
def _convolution(node: Node, slope: Value) -> Value:
    kernel, strides, dilations, pads = geometry(node)
    room = np.add(node[0].dims[2:], np.reshape(pads, (2, -1)).sum(axis=0)) - np.subtract(kernel, 1) * dilations - 1
    return op.ConvTranspose(slope, node[1], **node.attrs, output_padding=(room % strides).tolist())


@_rule("ConvTranspose")
def _transposed_convolution(node: Node, slope: Value) -> Value:
    return op.Conv(slope, node[1], **node.attrs)


@_rule("Gemm")
def _matrix_product(node: Node, slope: Value) -> Value:
    return op.Gemm(slope, node[1], transB=1 - node.attr("transB"))


@_rule("MaxPool")
def _max_pool(node: Node, slope: Value) -> Value:
    places = reshape(make("MaxPool", [node[0]], node.attrs, 2)[1], [-1])
    spread = op.ScatterElements(reshape(node[0] * 0, [-1]), places, reshape(slope, [-1]), reduction="add")
    return reshape(spread, node[0].dims)


@_rule("AveragePool", "GlobalAveragePool", "Resize")
def _resampling(node: Node, slope: Value) -> Value:
    return op.Resize(slope, None, None, node[0].dims, mode="linear") * (slope.size / node[0].size)


@_rule("Transpose")
def _transpose(node: Node, slope: Value) -> Value:
    return op.Transpose(slope, perm=inverse(node.attr("perm")))


@_rule("Concat")
def _concat(node: Node, slope: Value) -> list[Value]:
    axis = node.attr("axis")
    ends = np.cumsum([operand.dim(axis) for operand in node.operands]).tolist()
    return [part(slope, axis, start, end) for start, end in zip([0, *ends], ends, strict=False)]


@_rule("Slice")
def _slice(node: Node, slope: Value) -> Value:
    pads = np.zeros((2, slope.rank), np.int64)
    for axis, taken in slice_ranges(node).items():
        require(taken.step == 1)
        pads[:, axis] = taken.start, node[0].dim(axis) - taken.stop
    return op.Pad(slope, pads.ravel())


@_rule("Pad")
def _pad(node: Node, slope: Value) -> Value:
    starts = node[1].ints[: slope.rank]
    return op.Slice(slope, starts, np.add(starts, node[0].dims))


@_rule("TopK")
def _top_k(node: Node, slope: Value) -> Value:
    return op.ScatterElements(node[0] * 0, node.outputs[1], slope, axis=node.attr("axis"))


@_rule("Gather")
def _shuffle(node: Node, slope: Value) -> Value:
    require(slope.dims == node[0].dims)
    return op.Gather(slope, np.argsort(node[1].ints), axis=node.attr("axis"))
