"""Dense layers and matrix products."""

import numpy as np

from doctor_fixers.onnx.build import make, op
from doctor_fixers.onnx.graph import Value, constant
from doctor_fixers.onnx.shaping import as_float, move_axis, require, reshape
from doctor_fixers.sources.tflite.reader.operation import Operation, reads
from doctor_fixers.sources.tflite.reader.scales import rounded_rows, unsigned
from doctor_fixers.sources.tflite.reader.weights import bias_of, is_hybrid, weights_of


@reads("FULLY_CONNECTED")
def dense(operation: Operation) -> Value:
    require(not operation.option("weightsFormat"), "its weights are shuffled for one Arm kernel")
    x, bias = operation[0], bias_of(operation, 0, 1, 2)
    if not operation.option("keepNumDims") and not (
        x.rank == 2 and x.shape and x.shape[1] in (None, operation[1].dim(1))
    ):
        x = reshape(x, [-1, operation[1].dim(1)])
    if is_hybrid(operation, 0, 1):
        total = _hybrid_product(operation, x)
    elif x.rank == 2 and bias:
        return operation.finished(op.Gemm(x, weights_of(operation, 0, 1, (0, 1)), bias, transB=1))
    else:
        total = x @ weights_of(operation, 0, 1, (1, 0))
    return operation.finished(total + bias if bias else total)


def _hybrid_product(operation: Operation, x: Value) -> Value:
    """XNNPACK, which LiteRT uses by default, rounds each row between its least and its greatest value."""
    scale, weights = operation.scale(1), operation[1]
    is_one_row = x.is_static and x.size == x.dims[-1]
    if not is_one_row or not scale or weights.const is None or scale.zero.any():
        return rounded_rows(x, [x.rank - 1]) @ weights_of(operation, 0, 1, (1, 0))
    # ONNX has this rounding for a whole tensor, and ONNX Runtime an integer kernel for it.
    codes, step, zero = make("DynamicQuantizeLinear", [x], outputs=3)
    stored = operation.scope.once(weights, lambda: constant(unsigned(operation.stored(1).array.view(np.int8)).T))
    return as_float(op.MatMulInteger(codes, stored, zero, constant(128, np.uint8))) * (step * scale.step)


@reads("BATCH_MATMUL")
def batched_product(operation: Operation) -> Value:
    left = move_axis(operation[0], -1, -2) if operation.option("adjX") else operation[0]
    perm = list(range(operation[1].rank))
    if operation.option("adjY"):
        perm[-2:] = perm[-1], perm[-2]
    if is_hybrid(operation, 0, 1):
        left = rounded_rows(left, [left.rank - 1])
    return left @ weights_of(operation, 0, 1, perm)
