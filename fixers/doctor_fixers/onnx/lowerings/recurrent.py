"""LSTM, GRU and RNN, in plainer forms, or unrolled over a fixed length."""

from collections.abc import Callable

import numpy as np

from doctor import limits
from doctor_fixers.onnx.build import Results, make, op
from doctor_fixers.onnx.graph import Node, Value
from doctor_fixers.onnx.lowering import Stage, lowering
from doctor_fixers.onnx.shaping import cast, full, item, move_axis, part, require, reshape, stack

Activation = Callable[[Value], Value]
_DEFAULT_ACTIVATIONS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
_PARAMETERS = {"Affine": 2, "ScaledTanh": 2, "HardSigmoid": 2, "LeakyRelu": 1, "ThresholdedRelu": 1, "Elu": 1}
_NODES_PER_STEP = 20


@lowering("LSTM", "GRU", "RNN", stage=Stage.RESHAPE)
def plain_recurrence(node: Node) -> Results:
    """A recurrent layer without the settings that only restate its defaults."""
    inputs, attrs = list(node.inputs), dict(node.attrs)
    usual = [name.lower() for name in _DEFAULT_ACTIVATIONS[node.op] * node[1].dim(0)]
    if [name.lower() for name in attrs.get("activations", ())] == usual:
        attrs = {name: content for name, content in attrs.items() if not name.startswith("activation")}
    for place, value in enumerate(inputs[4:], 4):
        default = (node[0].shape or (None, None))[node.attr("layout")] if place == 4 else 0
        if value and value.const is not None and (value.const == default).all():
            inputs[place] = None
    require(attrs.keys() != node.attrs.keys() or tuple(inputs) != node.inputs)
    while not inputs[-1]:
        inputs.pop()
    return make(node.op, inputs, attrs, len(node.outputs))


@lowering("LSTM", "GRU", "RNN", ignores=["hidden_size"])
def unroll_recurrence(node: Node) -> Results:
    """A recurrent layer unrolled into products and activations."""
    batch_first = node.attr("layout")
    x, hidden, cell = (move_axis(v, 0, 1) if v and batch_first else v for v in (node[0], node.input(5), node.input(6)))
    assert x
    directions, activations = node[1].dim(0), _activations(node)
    require(x.dims[0] * directions * _NODES_PER_STEP <= limits.MAX_UNROLLED_NODES, "the sequence is too long to unroll")
    zeros, each = full([directions, x.dims[1], node[2].dim(2)], 0, x.dtype), len(_DEFAULT_ACTIVATIONS[node.op])
    runs = [
        _run(node, d, x, item(hidden or zeros, 0, d), item(cell or zeros, 0, d), activations[d * each : (d + 1) * each])
        for d in range(directions)
    ]
    outputs, last_hidden, last_cell = (
        stack(values, axis) for values, axis in zip(zip(*runs, strict=True), (1, 0, 0), strict=True)
    )
    if batch_first:
        return [move_axis(outputs, 2, 0), move_axis(last_hidden, 0, 1), move_axis(last_cell, 0, 1)]
    return [outputs, last_hidden, last_cell]


def _activations(node: Node) -> list[Activation]:
    names = node.attrs.get("activations") or _DEFAULT_ACTIVATIONS[node.op] * 2
    alphas, betas = iter(node.attr("activation_alpha", [])), iter(node.attr("activation_beta", []))
    known = {name.lower(): name for name in (*_PARAMETERS, "Relu", "Tanh", "Sigmoid", "Softsign", "Softplus")}

    def build(name: str) -> Activation:
        count = _PARAMETERS.get(name, 0)
        attrs = {"alpha": next(alphas, None) if count else None, "beta": next(betas, None) if count > 1 else None}
        if name in ("Affine", "ScaledTanh"):
            alpha, beta = attrs["alpha"] or 1, attrs["beta"] or 0
            return lambda x: x * alpha + beta if name == "Affine" else op.Tanh(x * beta) * alpha
        return lambda x: make(name, [x], attrs)[0]

    require(all(name.lower() in known for name in names))
    return [build(known[name.lower()]) for name in names]


def _run(
    node: Node, direction: int, x: Value, h: Value, c: Value, activations: list[Activation]
) -> tuple[Value, Value, Value]:
    steps, batch, _ = x.dims
    size = h.dims[1]
    weights, recurrent = (op.Transpose(item(node[index], 0, direction)) for index in (1, 2))
    width = weights.dims[1]
    biases = reshape(item(node[3], 0, direction), [2, width]) if node.input(3) else full([2, width], 0, x.dtype)
    # With a row for each sample, so that no slice depends on the batch size.
    projected = reshape(reshape(move_axis(x, 0, 1), [batch * steps, -1]) @ weights + part(biases, 0, 0, 1), [batch, -1])
    recurrent_bias = part(biases, 0, 1, 2)
    peepholes = reshape(item(node[7], 0, direction), [3, size]) if node.input(7) else None
    bound = node.attr("clip")
    f, *others = ((lambda v, a=a: a(op.Clip(v, -bound, bound))) if bound else a for a in activations)

    def gate(value: Value, index: int, count: int = 1) -> Value:
        return part(value, 1, index * size, (index + count) * size)

    def peeped(value: Value, index: int, cell: Value) -> Value:
        return gate(value, index) + cell * part(peepholes, 0, index, index + 1) if peepholes else gate(value, index)

    if node.op == "GRU" and not node.attr("linear_before_reset"):
        gate_weights, candidate_weights = gate(recurrent, 0, 2), gate(recurrent, 2)

    def step(given: Value, h: Value, c: Value) -> tuple[Value, Value]:
        if node.op == "RNN":
            return f(given + (h @ recurrent + recurrent_bias)), c
        if node.op == "LSTM":
            gates = given + (h @ recurrent + recurrent_bias)
            admit = f(peeped(gates, 0, c))
            c = (1 - admit if node.attr("input_forget") else f(peeped(gates, 2, c))) * c + admit * others[0](
                gate(gates, 3)
            )
            return f(peeped(gates, 1, c)) * activations[2](c), c
        if node.attr("linear_before_reset"):
            carried = h @ recurrent + recurrent_bias
            gates = f(gate(given, 0, 2) + gate(carried, 0, 2))
            candidate = gate(gates, 1) * gate(carried, 2)
        else:
            gates = f(gate(given, 0, 2) + (h @ gate_weights + gate(recurrent_bias, 0, 2)))
            candidate = (gate(gates, 1) * h) @ candidate_weights + gate(recurrent_bias, 2)
        fresh = others[0](gate(given, 2) + candidate)
        return fresh + gate(gates, 0) * (h - fresh), c

    outputs = {}
    for time in range(steps)[:: -1 if direction or node.attr("direction") == "reverse" else 1]:
        new_h, new_c = step(part(projected, 1, time * width, (time + 1) * width), h, c)
        live = cast(op.Greater(reshape(node[4], [batch, 1]), time), x.dtype) if node.input(4) else None
        if live is None or (live.const is not None and np.all(live.const)):
            outputs[time] = h = new_h
            c = new_c
        else:
            outputs[time] = new_h * live
            h, c = outputs[time] + h * (1 - live), new_c * live + c * (1 - live)
    if node.input(4) and (node.input(5) or node.input(6)):
        # ONNX Runtime gives zeros for an empty sequence, not its initial state.
        has_run = cast(op.Greater(reshape(node[4], [batch, 1]), 0), x.dtype)
        h, c = h * has_run, c * has_run
    joined = op.Concat(*(outputs[time] for time in range(steps)), axis=1)
    return move_axis(reshape(joined, [batch, steps, size]), 0, 1), h, c
