"""TensorFlow: the reference and the conversions together, so that it is imported once."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import tensorflow as tf

from .calls import run_all
from .tf_convert import (
    aware_to_tflite,
    declare_operator,
    inline_functions,
    optimise,
    sparsify,
    to_onnx,
    to_tflite,
)
from .tf_cudnn import replace_cudnn
from .tf_graphs import as_text, dtype_name, import_graph, parse, session_for
from .tf_keras import evaluate_keras, keras_tensors, open_keras, trace_keras

__all__ = [
    "aware_to_tflite",
    "declare_operator",
    "evaluate_keras",
    "inline_functions",
    "keras_tensors",
    "open_keras",
    "optimise",
    "replace_cudnn",
    "sparsify",
    "to_onnx",
    "to_tflite",
    "trace_keras",
]  # fmt: skip
_sessions: dict[str, Any] = {}


def version() -> str:
    return str(tf.__version__)


def run(
    model: str, feeds: list[dict[str, Any]], outputs: list[str], states: list[dict[str, Any]], rounds: int
) -> dict[str, Any]:
    """A frozen graph from a file, as a target."""
    with tf.compat.v1.Session(graph=import_graph(parse(Path(model).read_bytes()))) as session:
        return run_all(lambda feed: session.run(outputs, feed), feeds, outputs, states, rounds)


def read_checkpoint(prefix: str, keys: list[str]) -> dict[str, Any]:
    """Read directly: the graph's own restore and init operators never run."""
    reader = tf.train.load_checkpoint(prefix)
    return {key: as_text(reader.get_tensor(key)) for key in keys if reader.has_tensor(key)}


def describe(graph: bytes, tensors: list[str]) -> list[Any]:
    """Types and shapes, as TensorFlow infers them."""
    found = map(import_graph(parse(graph)).get_tensor_by_name, tensors)
    return [[dtype_name(item.dtype), None if item.shape.rank is None else item.shape.as_list()] for item in found]


def open_graph(key: str, graph: bytes, variables: dict[str, Any]) -> None:
    imported = import_graph(parse(graph))
    values = {}
    with imported.as_default():
        resets = []
        for name, value in variables.items():
            target, source = (
                imported.get_tensor_by_name(name + ":0"),
                tf.compat.v1.placeholder(tf.as_dtype(value.dtype)),
            )
            is_resource = target.dtype == tf.resource
            resets.append(
                tf.raw_ops.AssignVariableOp(resource=target, value=source)
                if is_resource
                else tf.compat.v1.assign(target, source, validate_shape=False).op
            )
            values[source] = value
    _sessions[key] = session_for(imported), resets, values


def evaluate(key: str, feeds: list[dict[str, Any]], outputs: list[str]) -> list[Any]:
    session, resets, values = _sessions[key]
    session.run(resets, values)
    try:
        return [list(map(as_text, session.run(outputs, feed))) for feed in feeds]
    except tf.errors.OpError as error:
        # Before the cause comes a list of where each node that is involved was defined.
        raise RuntimeError(re.split(r"Node: '.*'\n", error.message)[-1]) from None
