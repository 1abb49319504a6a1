"""TensorFlow's operators on small matrices, with the steps of each algorithm written out."""

import numpy as np

from doctor_fixers.onnx.build import Results, op
from doctor_fixers.onnx.domains import TENSORFLOW
from doctor_fixers.onnx.graph import Node, Value, constant
from doctor_fixers.onnx.lowering import lowering
from doctor_fixers.onnx.shaping import cast, move_axis, part, require, reshape

_LARGEST_MATRIX = 32


def _size_of(matrix: Value) -> int:
    require(matrix.dim(-1) <= _LARGEST_MATRIX, f"it is past {_LARGEST_MATRIX} rows")
    return matrix.dim(-1)


def _eliminate(left: Value, right: Value) -> tuple[Value, list[Value]]:
    """Solves with the largest pivot in each column. Also gives factors whose product is the determinant."""
    size, rank = _size_of(left), left.rank
    rows, numbers, factors = op.Concat(left, right, axis=-1), np.arange(size)[:, None], []

    def row_at(marks: Value | np.ndarray) -> Value:
        return op.ReduceSum(rows * marks, [rank - 2])

    for step in range(size):
        here, weights = numbers == step, (op.Abs(part(rows, -1, step, step + 1)) + 1e-30) * (numbers >= step)
        best = cast(op.Equal(cast(op.ArgMax(weights, axis=rank - 2), left.dtype), numbers), left.dtype)
        pivot = row_at(best)
        # An exchange of two rows turns the determinant's sign.
        factors.append(part(pivot, -1, step, step + 1) * (part(best, -2, step, step + 1) * 2 - 1))
        rows = rows * (1 - best) + best * row_at(here)
        pivot = pivot / part(pivot, -1, step, step + 1)
        rows = (rows - part(rows, -1, step, step + 1) * pivot) * ~here + pivot * here
    return part(rows, -1, size, 2**31), factors


@lowering("MatrixInverse", "MatrixSolve", "MatrixTriangularSolve", domain=TENSORFLOW)
def solve_by_elimination(node: Node) -> Results:
    """A small linear system by elimination, with the largest pivot in each column."""
    left, size = node[0], _size_of(node[0])
    if node.name == "MatrixTriangularSolve":
        lower = np.tri(size, dtype=bool)
        left = op.Where(lower if node.attr("lower", 1) else lower.T, left, 0)
    left = move_axis(left, -1, -2) if node.attr("adjoint") else left
    return _eliminate(left, node.input(1) or op.Expand(constant(np.eye(size), left.dtype), op.Shape(left)))[0]


@lowering("LogMatrixDeterminant", domain=TENSORFLOW)
def log_determinant(node: Node) -> Results:
    """The sign and logarithm of a small determinant, by elimination."""
    last = node[0].rank - 1
    factors = op.Squeeze(op.Concat(*_eliminate(node[0], part(node[0], -1, 0, 1))[1], axis=last), [last - 1])
    sign = op.ReduceProd(op.Sign(factors), [last - 1], keepdims=0)
    return [sign, op.ReduceSum(op.Log(op.Abs(factors)), [last - 1], keepdims=0)]


@lowering("Cholesky", domain=TENSORFLOW)
def cholesky(node: Node) -> Results:
    """A small Cholesky factor, one column at a time."""
    rest, size, columns = node[0], _size_of(node[0]), []
    for step in range(size):
        column = part(rest, -1, step, step + 1) * (np.arange(size)[:, None] >= step)
        columns.append(column / op.Sqrt(part(column, -2, step, step + 1)))
        rest = rest - columns[-1] * move_axis(columns[-1], -1, -2)
    return op.Concat(*columns, axis=-1)


@lowering("Diag", "DiagPart", domain=TENSORFLOW)
def tensor_diagonal(node: Node) -> Results:
    """Diag as Where with a constant mask, or DiagPart as a slice of the flat tensor."""
    if node.name == "Diag":
        spread = op.Where(np.eye(node[0].size, dtype=bool), reshape(node[0], [-1, 1]), 0)
        return reshape(spread, node[0].dims * 2)
    dims = node[0].dims[: node[0].rank // 2]
    return reshape(part(reshape(node[0], [-1]), 0, 0, node[0].size, int(np.prod(dims)) + 1), dims)
