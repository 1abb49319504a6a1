"""Fused recurrent layers, each as a Scan over time. Their variable tensors become states."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from doctor.formats.tflite import listed, quantization, text
from doctor_fixers.onnx.build import make, op
from doctor_fixers.onnx.graph import Graph, Value, constant
from doctor_fixers.onnx.shaping import item, move_axis, part, require, reshape
from doctor_fixers.sources.tflite.reader.operation import Operation, reads
from doctor_fixers.sources.tflite.reader.scales import rounded_rows
from doctor_fixers.sources.tflite.reader.weights import bias_of, is_hybrid

# From one step's share of the input and the states, the new states. The first of them is the step's output.
Step = Callable[..., list[Value]]
_NORMALISATION_EPSILON = 1e-8


@dataclass(frozen=True)
class _Cell:
    """Where one direction's operands are. `auxiliary` is the first weight for a second input."""

    weights: int
    states: Sequence[int]
    auxiliary: int | None = None
    norms: int | None = None
    backwards: bool = False


def _state(operation: Operation, position: int) -> Value:
    tensor = operation.tensor(position)
    if not tensor.isVariable:
        return operation[position]
    key = operation.scope.number, operation.inputs[position]
    return operation.scope.variables.open(key, text(tensor.name), np.zeros(listed(tensor.shape), np.float32))


def _remember(operation: Operation, position: int, value: Value) -> None:
    if (key := (operation.scope.number, operation.inputs[position])) in operation.scope.variables.current:
        operation.scope.variables.current[key] = reshape(value, listed(operation.tensor(position).shape))


def _as_stored(operation: Operation, position: int, value: Value) -> Value:
    """An integer layer rounds its states at every step."""
    scale = operation.scale(position)
    return scale.rounded(value) if scale else value


def _array(operation: Operation, position: int) -> np.ndarray:
    """An integer layer's biases are int32, and have their scales in the file."""
    array, parameters = operation[position].array, quantization(operation.tensor(position))
    return array.astype(np.float32) * np.float32(parameters[0]) if parameters and array.dtype.kind == "i" else array


def _joined(operation: Operation, positions: Sequence[int]) -> Value:
    """The gates' weights side by side, as the right operand of a product."""
    return constant(np.concatenate([_array(operation, n) for n in positions if operation.has(n)]).T)


def _product(operation: Operation, x: Value, weights: Value, position: int) -> Value:
    """`position` is that of an operand that `weights` came from."""
    if is_hybrid(operation, 0, position):
        x = rounded_rows(x, [x.rank - 1], symmetric=not operation.option("asymmetricQuantizeInputs"))
    return x @ weights


def _time_first(operation: Operation, x: Value) -> Value:
    if x.rank == 2:
        return op.Unsqueeze(x, [0])
    return x if operation.option("timeMajor", True) else move_axis(x, 0, 1)


def _as_given(operation: Operation, sequence: Value) -> Value:
    return item(sequence, 0, 0) if operation[0].rank == 2 else _time_first(operation, sequence)


def _over_time(operation: Operation, cell: _Cell, given: Value, width: Sequence[int], step: Step) -> Value:
    """`width` is that of each state."""
    states = [reshape(_state(operation, n), [-1, size]) for n, size in zip(cell.states, width, strict=True)]
    if given.shape and given.shape[0] == 1:
        states = step(item(given, 0, 0), *states)
        sequence = op.Unsqueeze(states[0], [0])
    else:
        formals = [Value(np.float32, state.shape) for state in states]
        row = Value(np.float32, (states[0].dim(0), given.dim(2)))
        results = step(row, *formals)
        direction = [1] if cell.backwards else None
        attrs = {"scan_input_directions": direction, "scan_output_directions": direction, "num_scan_inputs": 1}
        body = Graph([*formals, row], [*results, results[0]])
        *states, sequence = make("Scan", [*states, given], {"body": body, **attrs}, len(states) + 1)
    for position, state in zip(cell.states, states, strict=True):
        _remember(operation, position, state)
    return _as_given(operation, sequence)


def _projected(operation: Operation, cell: _Cell, x: Value, extra: Value | None, gates: int) -> Value:
    """The inputs' share of the gates, for all steps in one product."""
    last = cell.weights + gates - 1
    given = _product(operation, _time_first(operation, x), _joined(operation, range(cell.weights, last + 1)), last)
    if extra and cell.auxiliary:
        weights = _joined(operation, range(cell.auxiliary, cell.auxiliary + gates))
        given += _product(operation, _time_first(operation, extra), weights, last)
    return given


def _lstm(operation: Operation, cell: _Cell, x: Value, extra: Value | None = None) -> Value:
    """The operands come in fours, for the input, forget, cell and output gates. With no input gate it is 1 - forget."""
    recurrent, peepholes, biases, projection = (cell.weights + offset for offset in (4, 8, 11, 15))
    gates = [gate for gate in range(4) if operation.has(cell.weights + gate)]
    units = operation[cell.weights + 3].dim(0)
    is_normalised = cell.norms is not None and operation.has(cell.norms + 1)
    given = _projected(operation, cell, x, extra, 4)
    if not is_normalised:
        given += _joined(operation, range(biases, biases + 4))
    carried = _joined(operation, range(recurrent, recurrent + 4))

    def step(row: Value, hidden: Value, memory: Value) -> list[Value]:
        if operation.option("diagonalRecurrentTensors"):
            sums = row + op.Tile(hidden, [1, len(gates)]) * carried
        else:
            sums = row + _product(operation, hidden, carried, recurrent + 3)

        def gate(number: int, peephole: int | None, seen: Value) -> Value:
            total = part(sums, 1, gates.index(number) * units, (gates.index(number) + 1) * units)
            if peephole is not None and operation.has(peepholes + peephole):
                total += seen * operation[peepholes + peephole]
            if is_normalised and cell.norms:
                total = _normalised(total) * operation[cell.norms + number] + _array(operation, biases + number)
            return total

        forget = op.Sigmoid(gate(1, 1, memory))
        admit = op.Sigmoid(gate(0, 0, memory)) if 0 in gates else 1 - forget
        memory = forget * memory + admit * operation.activated(gate(2, None, memory))
        memory = _as_stored(operation, cell.states[1], _clipped(memory, operation.option("cellClip")))
        hidden = op.Sigmoid(gate(3, 2, memory)) * operation.activated(memory)
        if operation.has(projection):
            hidden = _product(operation, hidden, _joined(operation, [projection]), projection)
            hidden = hidden + _array(operation, projection + 1) if operation.has(projection + 1) else hidden
            hidden = _clipped(hidden, operation.option("projClip"))
        return [_as_stored(operation, cell.states[0], hidden), memory]

    width = operation[projection].dim(0) if operation.has(projection) else units
    return _over_time(operation, cell, given, [width, units], step)


def _normalised(x: Value) -> Value:
    centred = x - op.ReduceMean(x, [1])
    return centred / op.Sqrt(op.ReduceMean(centred * centred, [1]) + _NORMALISATION_EPSILON)


def _clipped(x: Value, bound: float) -> Value:
    return op.Clip(x, -bound, bound) if bound > 0 else x


def _rnn(operation: Operation, cell: _Cell, x: Value, extra: Value | None = None) -> Value:
    given = _projected(operation, cell, x, extra, 1) + operation[cell.weights + 2]
    carried = _joined(operation, [cell.weights + 1])

    def step(row: Value, hidden: Value) -> list[Value]:
        return [operation.activated(row + _product(operation, hidden, carried, cell.weights + 1))]

    return _over_time(operation, cell, given, [carried.dim(0)], step)


@reads("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(operation: Operation) -> Value:
    require(operation.option("kernelType") == schema.LSTMKernelType.FULL, "it is the basic kernel of TensorFlow 1")
    return _lstm(operation, _Cell(1, (18, 19), norms=20), operation[0])


@reads("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(operation: Operation) -> Value:
    return _rnn(operation, _Cell(1, [4]), operation[0])


@reads("BIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional(operation: Operation) -> list[Value]:
    if operation.name.endswith("LSTM"):
        run, second, cells = _lstm, 39, (_Cell(1, (35, 36), 40), _Cell(18, (37, 38), 44, backwards=True))
        is_weighted = operation.has(41)
    else:
        run, second, cells = _rnn, 9, (_Cell(1, [4], 10), _Cell(5, [8], 11, backwards=True))
        is_weighted = operation.has(10)
    x, extra = operation[0], operation.get(second)
    if is_weighted:
        sequences = [run(operation, cell, x, extra) for cell in cells]
    else:
        # A second input with no weights of its own is what the backward direction reads.
        sequences = [run(operation, cells[0], x), run(operation, cells[1], extra or x)]
    return [op.Concat(*sequences, axis=2)] if operation.option("mergeOutputs") else sequences


@reads("SVDF")
def filtered_history(operation: Operation) -> Value:
    """Each filter remembers its last few values, and weighs them. A unit is the sum of `rank` filters."""
    filters, length = operation[2].dims
    newest = _as_stored(operation, 4, _product(operation, operation[0], _joined(operation, [1]), 1))
    earlier = part(reshape(_state(operation, 4), [-1, filters, length]), 2, 1, length)
    history = op.Concat(earlier, op.Unsqueeze(newest, [2]), axis=2)
    _remember(operation, 4, history)
    rank = operation.option("rank")
    total = op.ReduceSum(reshape(history * operation[2], [-1, filters // rank, rank * length]), [2], keepdims=0)
    total = total + bias if (bias := bias_of(operation, 4, 2, 3)) else total
    # The integer kernel ignores its activation.
    return total if operation.scale(0) else operation.activated(total)
