"""LiteRT has no profiler in Python, so each operator is timed in a model of its own, on the values that it meets."""

from __future__ import annotations

import copy
import timeit
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

_LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
_METHOD = "each operator alone, with the default delegate, so the sum differs a little from a whole call"


def time_operators(path: str, whole: Any, interpreter: Any, calls: int) -> dict[str, Any]:
    """`whole` has run the model, and kept its tensors."""
    model = schema.ModelT.InitFromPackedBuf(Path(path).read_bytes(), 0)
    graph, nodes, off_delegate = model.subgraphs[0], [], []
    varying = set(graph.inputs)
    for operator, details in zip(graph.operators, whole._get_ops_details()):
        if not varying.intersection(operator.inputs) or not len(operator.outputs):
            continue
        varying.update(operator.outputs)
        name, kind = (graph.tensors[operator.outputs[0]].name or b"").decode(errors="replace"), details["op_name"]
        values = {index: whole.get_tensor(int(index)) for index in operator.inputs if index >= 0}
        fed = [index for index in values if index in varying]
        alone = interpreter(model_content=_alone(model, operator, values, fed))
        alone.allocate_tensors()
        for port, index in zip(alone.get_input_details(), fed):
            alone.set_tensor(port["index"], values[index])
        if kind in _LAYERS and all(value.dtype == np.float32 for value in values.values() if value.ndim > 1):
            kind += " in float"
        nodes.append((name, kind, min(timeit.repeat(alone.invoke, number=1, repeat=calls))))
        if alone._get_ops_details()[-1]["op_name"] != "DELEGATE":
            off_delegate.append(name)
    return {"nodes": nodes, "off_delegate": off_delegate, "method": _METHOD}


def _alone(model: Any, operator: Any, values: dict[int, Any], fed: list[int]) -> bytes:
    """Control flow keeps its other subgraphs, and so their buffers."""
    model, operator, graph = copy.copy(model), copy.copy(operator), copy.copy(model.subgraphs[0])
    model.buffers = list(model.buffers) if model.subgraphs[1:] else [schema.BufferT()]
    used = [*values, *operator.outputs]
    graph.tensors = [copy.copy(graph.tensors[index]) for index in used]
    for index, tensor in zip(used, graph.tensors):
        tensor.buffer, tensor.sparsity = 0, None
        if index in values:
            tensor.shape = list(values[index].shape)
        if index in values and index not in fed and not tensor.isVariable:
            tensor.buffer = len(model.buffers)
            model.buffers.append(schema.BufferT())
            model.buffers[-1].data = np.frombuffer(values[index].tobytes(), np.uint8)
    operator.inputs = [used.index(index) if index >= 0 else index for index in operator.inputs]
    operator.outputs, operator.intermediates = list(map(used.index, operator.outputs)), None
    graph.operators, graph.inputs, graph.outputs = [operator], list(map(used.index, fed)), operator.outputs
    model.subgraphs, model.signatureDefs, model.metadata = [graph, *model.subgraphs[1:]], None, None
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
