"""Broadcasting, for runtimes that want equal shapes, few axes, or the constant on the right."""

import itertools
import math

import numpy as np

from doctor.formats.onnx_operators import BROADCASTING
from doctor_fixers.onnx.build import Results, op, remake
from doctor_fixers.onnx.graph import Node, Value, constant
from doctor_fixers.onnx.lowering import Stage, lowering
from doctor_fixers.onnx.shaping import UNARY, affordable, part, require, reshape, with_rank

_MOST_COPIES = 16


@lowering("Add", "Mul", "Sub", "Div", "Max", "Min", stage=Stage.RESHAPE)
def constant_last(node: Node) -> Results:
    """Arithmetic with its constant as the second operand."""
    require(len(node.inputs) == 2 and node[0].const is not None and node[1].const is None)
    if node.op == "Sub":
        return -node[1] + node[0]
    if node.op == "Div":
        return op.Reciprocal(node[1]) * node[0] if node[0].is_float else None
    return remake(node, node.inputs[::-1])


@lowering(*BROADCASTING, stage=Stage.RESHAPE)
def scalar_constant(node: Node) -> Results:
    """A constant that holds one value throughout, as a scalar."""
    [variable] = node.variables if len(node.variables) == 1 else [None]
    require(variable and variable.rank == node.output.rank and variable.shape == node.output.shape)
    inputs = [
        constant(v.array.flat[0]) if v.const is not None and v.rank and (v.array == v.array.flat[0]).all() else v
        for v in node.operands
    ]
    return remake(node, inputs) if inputs != node.operands else None


@lowering("Sub", "Div", stage=Stage.RESHAPE)
def inverse_operation(node: Node) -> Results:
    """Subtraction of a constant as addition, and division as a product."""
    require(node[0].is_float)
    if node.op == "Sub":
        return node[0] + constant(-node[1].array)
    # A product can round the other way, which matters before a Floor; a power of two cannot.
    require((np.frexp(node[1].array)[0] == 0.5).all())
    return node[0] * constant(1 / node[1].array)


@lowering(*BROADCASTING, stage=Stage.RESHAPE)
def equal_ranks(node: Node) -> Results:
    """A broadcast between operands of equal rank."""
    inputs = [
        value if value.const is not None and value.size == 1 else with_rank(value, node.output.rank)
        for value in node.operands
    ]
    return remake(node, inputs) if inputs != node.operands and node.op != "PRelu" else None


@lowering(*BROADCASTING, *UNARY, stage=Stage.RESHAPE)
def fewest_axes(node: Node) -> Results:
    """An element-wise operator on as few axes as its broadcast allows, and at least two."""
    dims = node.output.dims
    require(len(dims) < 2 or len(dims) > 4)
    tensors = node.operands[:1] if node.op in UNARY else node.operands
    padded = [[1] * (len(dims) - value.rank) + value.dims for value in tensors]
    axes = [axis for axis, size in enumerate(dims) if size > 1]
    groups = [list(run) for _, run in itertools.groupby(axes, lambda axis: [shape[axis] == 1 for shape in padded])]
    require(len(groups) != len(dims) or len(dims) < 2)

    def merged(value: Value, shape: list[int]) -> Value:
        if value.const is not None and value.size == 1:
            return reshape(value, [])
        return reshape(value, [1] * (2 - len(groups)) + [math.prod(shape[axis] for axis in run) for run in groups])

    return reshape(remake(node, [*map(merged, tensors, padded, strict=False), *node.inputs[len(tensors) :]])[0], dims)


@lowering(*BROADCASTING, stage=Stage.GENERIC)
def expand_operands(node: Node) -> Results:
    """A broadcast made explicit, so that all operands have one shape."""
    dims = node.output.dims
    affordable(*dims)
    require(any(value.dims != dims for value in node.operands))
    variables = [value if value.const is not None else op.Expand(value, dims) for value in node.operands]
    if variables != node.operands:
        return remake(node, variables)
    return remake(node, [v if v.const is None else constant(np.broadcast_to(v.const, dims)) for v in variables])


@lowering(*BROADCASTING, *UNARY, stage=Stage.GENERIC)
def as_one_row(node: Node) -> Results:
    """An element-wise operator on its operands laid out as one row."""
    tensors, size = node.operands[:1] if node.op in UNARY else node.operands, node.output.size
    require(all(value.size in (1, size) for value in tensors) and node.output.dims != [1, size])
    rows = [reshape(value, [] if value.const is not None and value.size == 1 else [1, value.size]) for value in tensors]
    return reshape(remake(node, [*rows, *node.inputs[len(tensors) :]])[0], node.output.dims)


@lowering("Add", "Mul", "Sub", "Div", "Max", "Min", stage=Stage.GENERIC)
def distinct_operands(node: Node) -> Results:
    """An operator that reads one tensor twice, with a copy as the second operand."""
    require(len(node.inputs) == 2 and node[0] is node[1])
    return remake(node, [node[0], op.Neg(op.Neg(node[0]))])


def _repeated(value: Value, axis: int, times: int) -> Value:
    if times <= _MOST_COPIES:
        return op.Concat(*[value] * times, axis=axis)
    blocks = _repeated(_repeated(value, axis, _MOST_COPIES), axis, -(-times // _MOST_COPIES))
    return part(blocks, axis, 0, times * value.dims[axis])


@lowering("Expand", "Tile", stage=Stage.GENERIC)
def repeat_by_concat(node: Node) -> Results:
    """Expand or Tile as concatenated copies."""
    dims = node.output.dims
    value = with_rank(node[0], max(2, len(dims)))
    for axis, size in reversed(list(enumerate([1] * (2 - len(dims)) + dims))):
        value = _repeated(value, axis, size // value.dims[axis])
    return reshape(value, dims)


@lowering("Expand")
def repeat_by_product(node: Node) -> Results:
    """Expand along the last axis as a product with a row of ones."""
    dims, source = node.output.dims, with_rank(node[0], node.output.rank)
    kept = max((axis + 1 for axis, size in enumerate(source.dims) if size > 1), default=0)
    require(source.dtype == np.float32 and math.prod(dims[kept:]) > 1)
    rows = reshape(source, [source.size, 1]) @ np.ones((1, math.prod(dims[kept:])))
    return op.Expand(reshape(rows, source.dims[:kept] + dims[kept:]), dims)
