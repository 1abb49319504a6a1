"""Every graph enters TensorFlow through here, screened."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from .screen import node_reaches_out

tf.get_logger().setLevel("ERROR")


def parse(content: bytes) -> Any:
    graph = tf.compat.v1.GraphDef.FromString(content)
    for nodes in (graph.node, *(function.node_def for function in graph.library.function)):
        for node in nodes:
            definition = op_def_registry.get(node.op)
            if node_reaches_out(node, bool(definition and definition.is_stateful)):
                raise PermissionError(f"`{node.name}` is a {node.op}, which can touch files, the network or Python")
    return graph


def import_graph(graph: Any) -> Any:
    with tf.Graph().as_default() as imported:
        tf.import_graph_def(graph, name="")
    return imported


def session_for(graph: Any) -> Any:
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    return tf.compat.v1.Session(graph=graph, config=config)


def dtype_name(dtype: Any) -> str:
    name = tf.as_dtype(dtype).base_dtype.name
    return "str" if name == "string" else str(name)


def as_text(value: Any) -> Any:
    """TensorFlow gives strings as bytes. Numbers stay as they are."""
    array = np.asarray(value)
    if array.dtype.kind not in "OS":
        return value
    return np.array([bytes(item).decode(errors="replace") for item in array.flat], str).reshape(array.shape)
