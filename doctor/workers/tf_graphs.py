"""Every graph enters TensorFlow through here, screened."""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from .screen import reaches_out

tf.get_logger().setLevel("ERROR")


def parse(content: bytes) -> Any:
    graph = tf.compat.v1.GraphDef.FromString(content)
    for nodes in (graph.node, *(function.node_def for function in graph.library.function)):
        for node in nodes:
            definition = op_def_registry.get(node.op)
            if reaches_out(node.op, bool(definition and definition.is_stateful)):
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
