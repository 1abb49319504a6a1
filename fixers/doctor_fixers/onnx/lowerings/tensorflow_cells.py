"""TensorFlow's fused recurrent cells."""

import numpy as np

from doctor import limits
from doctor_fixers.onnx.build import Results, make, op
from doctor_fixers.onnx.domains import TENSORFLOW
from doctor_fixers.onnx.graph import Node
from doctor_fixers.onnx.lowering import lowering
from doctor_fixers.onnx.shaping import as_float, indicator, item, part, require, reshape, stack

_NODES_PER_STEP = 25


@lowering("GRUBlockCell", domain=TENSORFLOW)
def gru_block_cell(node: Node) -> Results:
    """GRUBlockCell as products and activations."""
    x, hidden, gate_weights, weights, gate_bias, bias = node.operands
    gates, size = op.Sigmoid(op.Concat(x, hidden, axis=1) @ gate_weights + gate_bias), bias.size
    reset, update = part(gates, 1, 0, size), part(gates, 1, size, 2 * size)
    proposed = op.Tanh(op.Concat(x, hidden * reset, axis=1) @ weights + bias)
    return [reset, update, proposed, proposed + (hidden - proposed) * update]


@lowering("BlockLSTM", "BlockLSTMV2", domain=TENSORFLOW)
def block_lstm(node: Node) -> Results:
    """BlockLSTM unrolled into products and activations."""
    length, x, cell, hidden, weights, *peepholes, bias = node.operands
    require(x.dim(0) * _NODES_PER_STEP <= limits.MAX_UNROLLED_NODES, "the sequence is too long to unroll")
    is_first = node.name == "BlockLSTM"
    bound, steps = node.attr("cell_clip", 3.0 if is_first else 0.0), []
    for time in range(x.dim(0)):
        sums = make(
            "Split", [op.Concat(item(x, 0, time), hidden, axis=1) @ weights + bias], {"axis": 1, "num_outputs": 4}, 4
        )
        admit, proposed, forget, emit = sums if is_first else (sums[0], sums[2], sums[1], sums[3])
        if node.attr("use_peephole"):
            admit, forget = admit + cell * peepholes[0], forget + cell * peepholes[1]
        forget = op.Sigmoid(forget + node.attr("forget_bias", 1.0) if is_first else forget)
        admit, proposed = op.Sigmoid(admit), op.Tanh(proposed)
        cell = proposed * admit + cell * forget
        cell = op.Clip(cell, -bound, bound) if bound > 0 else cell
        emit = op.Sigmoid(emit + cell * peepholes[2] if node.attr("use_peephole") else emit)
        hidden = (squashed := op.Tanh(cell)) * emit
        steps.append((admit, cell, forget, emit, proposed, squashed, hidden))
    is_run = indicator(op.Less(np.arange(x.dim(0))[:, None, None], reshape(as_float(length), [1, 1, 1])))
    return [stack(column, 0) * is_run for column in zip(*steps, strict=True)]
