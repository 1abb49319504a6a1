"""Matrix products in every form, down to one plain product of two matrices."""

import math
import string

import numpy as np

from doctor_fixers.onnx.build import Results, op
from doctor_fixers.onnx.graph import Node, Value
from doctor_fixers.onnx.lowering import Stage, lowering
from doctor_fixers.onnx.shaping import affordable, item, move_axis, part, require, reshape, stack

_MOST_UNROLLED = 128
# The number of minors doubles with each row.
_LARGEST_DETERMINANT = 6


def _flipped(value: Value, flip: int = 1) -> Value:
    return move_axis(value, -1, -2) if flip else value


@lowering("Gemm", "com.microsoft:FusedMatMul", "com.microsoft:TransposeMatMul", ignores=["beta"])
def gemm_as_matmul(node: Node) -> Results:
    """Gemm as MatMul and Add."""
    require(not node.attr("transBatchA") and not node.attr("transBatchB"))
    product = (
        _flipped(node[0], node.attr("transA", 0)) @ _flipped(node[1], node.attr("transB", 0)) * node.attr("alpha", 1)
    )
    return product + node[2] * node.attr("beta") if node.input(2) else product


@lowering("MatMul", stage=Stage.RESHAPE)
def matmul_of_matrices(node: Node) -> Results:
    """MatMul on matrices, or on one axis of batches, with the weights on the right."""
    a, b, dims = node[0], node[1], node.output.dims
    a, b = reshape(a, [1, a.size]) if a.rank == 1 else a, reshape(b, [b.size, 1]) if b.rank == 1 else b
    if a.const is not None and b.const is None:
        return reshape(_flipped(_flipped(b) @ _flipped(a)), dims)
    if math.prod(b.dims[:-2]) == 1:
        shaped = reshape(a, [-1, a.dims[-1]]), reshape(b, b.dims[-2:])
    else:
        batch = list(np.broadcast_shapes(a.dims[:-2], b.dims[:-2]))
        shaped = (*(reshape(op.Expand(v, batch + v.dims[-2:]), [-1, *v.dims[-2:]]) for v in (a, b)),)  # type: ignore[assignment]
    return reshape(shaped[0] @ shaped[1], dims) if shaped != node.inputs else None


@lowering("MatMul")
def matmul_as_gemm(node: Node) -> Results:
    """MatMul with weights as Gemm."""
    require(node[0].rank == node[1].rank == 2 and node[1].const is not None and node[0].is_float)
    return op.Gemm(node[0], op.Transpose(node[1]), np.zeros(node[1].dims[1]), transB=1)


@lowering("MatMul")
def matmul_batch_by_batch(node: Node) -> Results:
    """A batched MatMul, one matrix at a time."""
    require(node[0].rank == node[1].rank == 3 and 1 < node[0].dims[0] == node[1].dims[0] <= _MOST_UNROLLED)
    return stack([item(node[0], 0, index) @ item(node[1], 0, index) for index in range(node[0].dims[0])], 0)


@lowering("MatMul", stage=Stage.LAST_RESORT)
def matmul_by_summing(node: Node) -> Results:
    """MatMul as a broadcast product and a sum."""
    require(node[0].rank > 1 and node[1].rank > 1 and node[1].const is None)
    affordable(node.output.size, node[0].dims[-1])
    terms = op.Unsqueeze(node[0], [-2]) * op.Unsqueeze(_flipped(node[1]), [-3])
    return op.ReduceSum(terms, [-1], keepdims=0)


@lowering("Einsum")
def einsum(node: Node) -> Results:
    """Einsum as transposes and MatMul."""
    operands, output = _spelled_out(node)
    value, letters = _without_repeats(node[0], operands[0])
    for position in range(1, len(operands)):
        needed = output + "".join(operands[position + 1 :])
        value, letters = _contract(value, letters, *_without_repeats(node[position], operands[position]), needed)
    value, letters = _summed(value, letters, output)
    return _arranged(value, letters, output)


def _spelled_out(node: Node) -> tuple[list[str], str]:
    equation = node.attr("equation").replace(" ", "")
    left, arrow, output = equation.partition("->")
    terms = left.split(",")
    widths = [
        value.rank - len(term) + 3 if "..." in term else 0 for term, value in zip(terms, node.operands, strict=True)
    ]
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)[: max(widths)]
    if not arrow:
        output = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    return [
        term.replace("...", spare[len(spare) - width :]) for term, width in zip(terms, widths, strict=True)
    ], output.replace("...", spare)


def _arranged(value: Value, letters: str, order: str) -> Value:
    return op.Transpose(value, perm=[letters.index(letter) for letter in order]) if letters != order else value


def _summed(value: Value, letters: str, kept: str) -> tuple[Value, str]:
    axes = [axis for axis, letter in enumerate(letters) if letter not in kept]
    return op.ReduceSum(value, axes, keepdims=0) if axes else value, "".join(filter(kept.__contains__, letters))


def _without_repeats(value: Value, letters: str) -> tuple[Value, str]:
    for last, letter in reversed(list(enumerate(letters))):
        if (first := letters.index(letter)) != last:
            shape = [value.dims[axis] if axis in (first, last) else 1 for axis in range(value.rank)]
            value = op.ReduceSum(value * np.eye(value.dims[first]).reshape(shape), [last], keepdims=0)
            letters = letters[:last] + letters[last + 1 :]
    return value, letters


def _contract(a: Value, left: str, b: Value, right: str, needed: str) -> tuple[Value, str]:
    (a, left), (b, right) = _summed(a, left, needed + right), _summed(b, right, needed + left)
    batch = "".join(letter for letter in left if letter in right and letter in needed)
    inner = "".join(letter for letter in left if letter in right and letter not in needed)
    rows, columns = ("".join(letter for letter in own if letter not in batch + inner) for own in (left, right))
    a, b = _arranged(a, left, batch + rows + inner), _arranged(b, right, batch + inner + columns)
    row_dims, column_dims = a.dims[len(batch) : len(batch + rows)], b.dims[len(batch + inner) :]
    product = reshape(a, [*a.dims[: len(batch)], math.prod(row_dims), -1]) @ reshape(
        b, [*b.dims[: len(batch)], -1, math.prod(column_dims)]
    )
    return reshape(product, product.dims[: len(batch)] + row_dims + column_dims), batch + rows + columns


@lowering("Det")
def determinant(node: Node) -> Results:
    """A small determinant by expanding along its rows, with each minor computed once."""
    size = node[0].dim(-1)
    require(size <= _LARGEST_DETERMINANT)
    flat = reshape(node[0], [-1, size * size])
    minors: dict[tuple[int, ...], Value] = {}

    def minor(columns: tuple[int, ...]) -> Value:
        if columns not in minors:
            start = (size - len(columns)) * size
            terms = [part(flat, 1, start + column, start + column + 1) for column in columns]
            if len(columns) > 1:
                terms = [term * minor(columns[:n] + columns[n + 1 :]) * (-1) ** n for n, term in enumerate(terms)]
            minors[columns] = op.Sum(*terms)
        return minors[columns]

    return reshape(minor(tuple(range(size))), node[0].dims[:-2])
