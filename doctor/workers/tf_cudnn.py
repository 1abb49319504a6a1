"""CudnnRNN, which has no kernel on a CPU, as loops of ordinary operators over the same block of parameters."""

from __future__ import annotations

from typing import Any, Iterator

import numpy as np
import tensorflow as tf

from .tf_graphs import import_graph, parse

_GATES = {b"lstm": 4, b"gru": 3, b"rnn_tanh": 1, b"rnn_relu": 1}


def replace_cudnn(graph: bytes) -> bytes:
    """Each CudnnRNN becomes an IdentityN of the same name, which gives its first three results."""
    imported, replacements = import_graph(parse(graph)), {}
    with imported.as_default():
        for node in imported.get_operations():
            if node.type in ("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3"):
                with tf.name_scope(f"{node.name}_on_cpu"):
                    replacements[node.name] = tf.identity_n(_recur(node))[0].op.node_def
    result = imported.as_graph_def()
    for node in result.node:
        if node.name in replacements:
            name = node.name
            node.CopyFrom(replacements[name])
            node.name = name
    return bytes(result.SerializeToString())


def _blocks(parameters: Any, shapes: list[list[int]]) -> Iterator[Any]:
    """cuDNN stores every layer's matrices, and then every layer's biases."""
    known, start = tf.get_static_value(parameters), 0
    for shape in shapes:
        stop = start + int(np.prod(shape))
        yield tf.reshape(parameters[start:stop], shape) if known is None else known[start:stop].reshape(shape)
        start = stop


def _recur(node: Any) -> list[Any]:
    series, hidden, cell, parameters = list(node.inputs)[:4]
    mode, is_third = node.get_attr("rnn_mode"), node.type == "CudnnRNNV3"
    ways = 2 if node.get_attr("direction") == b"bidirectional" else 1
    is_batch_first = is_third and not node.get_attr("time_major")
    series = tf.transpose(series, [1, 0, 2]) if is_batch_first else series
    if parameters.op.type == "CudnnRNNCanonicalToParams":
        parameters = tf.concat([tf.reshape(piece, [-1]) for piece in list(parameters.op.inputs)[3:]], 0)
    size, width, total = hidden.shape[-1], series.shape[-1], parameters.shape[0]
    is_projected = is_third and node.get_attr("num_proj")
    if None in (size, width, total) or is_projected or node.get_attr("input_mode") == b"skip_input":
        raise ValueError("it has open sizes, a projection or no input weights")
    rows = _GATES[mode] * size
    count = ways * (1 + (total // (ways * rows) - (width + size + 2)) // (ways * size + size + 2))
    # Whatever shape the states are given in, cuDNN reads their memory as [layers, batch, size].
    state_shape = tf.shape(hidden)
    hidden, cell = (tf.reshape(state, [count, -1, size]) for state in (hidden, cell if mode == b"lstm" else hidden))
    shapes = [[rows, last] for run in range(count) for last in (width if run < ways else ways * size, size)]
    blocks = list(_blocks(parameters, shapes + [[rows]] * 2 * count))
    lengths, finals = node.inputs[4] if is_third else None, []
    for layer in range(0, count, ways):
        results = []
        for run in range(layer, layer + ways):
            weights = [blocks[2 * run + offset] for offset in (0, 1, 2 * count, 2 * count + 1)]
            start = hidden[run], cell[run]
            turn = _reversal(lengths) if run > layer else tf.identity
            outputs, *state = _loop(mode, turn(series), start, weights, lengths)
            results.append(turn(outputs))
            finals.append(state)
        series = tf.concat(results, 2)
    states = [tf.reshape(tf.stack(column), state_shape) for column in zip(*finals)]
    return [tf.transpose(series, [1, 0, 2]) if is_batch_first else series, *states]


def _reversal(lengths: Any) -> Any:
    if lengths is None:
        return lambda series: tf.reverse(series, [0])
    return lambda series: tf.reverse_sequence(series, lengths, seq_axis=0, batch_axis=1)


def _loop(mode: bytes, series: Any, start: Any, weights: list[Any], lengths: Any) -> Any:
    matrix, recurrent, bias, recurrent_bias = weights
    steps = series.shape[0] or tf.shape(series)[0]

    def step(time: Any, outputs: Any, hidden: Any, cell: Any) -> Any:
        fresh = tf.matmul(tf.gather(series, time), matrix, transpose_b=True) + bias
        carried = tf.matmul(hidden, recurrent, transpose_b=True) + recurrent_bias
        new_hidden, new_cell = _cell(mode, fresh, carried, hidden, cell)
        output = new_hidden
        if lengths is not None:
            is_running = (time < lengths)[:, None]
            output = tf.where(is_running, output, tf.zeros_like(output))
            new_hidden, new_cell = tf.where(is_running, new_hidden, hidden), tf.where(is_running, new_cell, cell)
        return time + 1, outputs.write(time, output), new_hidden, new_cell

    open_batch = tf.TensorShape([None, start[0].shape[-1]])
    _, outputs, hidden, cell = tf.while_loop(
        lambda time, *_: time < steps,
        step,
        (0, tf.TensorArray(series.dtype, steps), *start),
        (tf.TensorShape([]), tf.TensorShape(None), open_batch, open_batch),
        maximum_iterations=steps,
    )
    return outputs.stack(), hidden, cell


def _cell(mode: bytes, fresh: Any, carried: Any, hidden: Any, cell: Any) -> tuple[Any, Any]:
    if mode == b"lstm":
        admit, forget, proposed, emit = tf.split(fresh + carried, 4, 1)
        cell = tf.sigmoid(forget) * cell + tf.sigmoid(admit) * tf.tanh(proposed)
        return tf.sigmoid(emit) * tf.tanh(cell), cell
    if mode == b"gru":
        new, old = tf.split(fresh, 3, 1), tf.split(carried, 3, 1)
        reset, update = tf.sigmoid(new[0] + old[0]), tf.sigmoid(new[1] + old[1])
        return update * hidden + (1 - update) * tf.tanh(new[2] + reset * old[2]), cell
    return (tf.tanh if mode == b"rnn_tanh" else tf.nn.relu)(fresh + carried), cell
