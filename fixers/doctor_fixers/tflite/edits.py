"""Repairs that keep a TFLite file a TFLite file."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from doctor.candidate import Step
from doctor.formats.tflite import operator_name, text


def lower_versions(model: schema.ModelT, refusal: str) -> Step | None:
    """Take one off the version that the runtime refused. Right only if the model does not use what that version added."""
    for code in model.operatorCodes:
        if code.version > 1 and f"opcode '{operator_name(code)}' version '{code.version}'" in refusal:
            code.version -= 1
            return Step("lower-operator-version", f"lowered the version of {operator_name(code)}")
    return None


def free_batch(model: schema.ModelT) -> Step:
    """Open the first axis of the inputs, and of every RESHAPE that has a 1 there."""
    graph, freed = model.subgraphs[0], []
    for index in graph.inputs:
        graph.tensors[index].shapeSignature = [-1, *graph.tensors[index].shape[1:]]
    for operator in graph.operators:
        result = graph.tensors[operator.outputs[0]]
        if operator_name(model.operatorCodes[operator.opcodeIndex]) == "RESHAPE" and list(result.shape[:1]) == [1]:
            target, buffer = schema.TensorT(), schema.BufferT()
            buffer.data = np.array([-1, *result.shape[1:]], np.int32).view(np.uint8)
            target.name, target.type = f"{text(result.name)}/free_shape", schema.TensorType.INT32
            target.shape, target.buffer = [len(result.shape)], len(model.buffers)
            operator.inputs = [operator.inputs[0], len(graph.tensors)]
            model.buffers.append(buffer)
            graph.tensors.append(target)
            freed.append(text(result.name))
    return Step("free-batch", "let the inputs and RESHAPE take any batch size", tuple(freed))
