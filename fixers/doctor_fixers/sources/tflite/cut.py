"""Applies --input, --output and --pin to a TFLite file's main graph."""

from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from doctor.formats.tflite import TFLiteSource, parse, port_of, read_tflite, text
from doctor.hints import Hints
from doctor.proof.subject import pinned_array
from doctor_fixers.backends.tflite.flatbuffer import save_model, sign
from doctor_fixers.sources.onnx.cut import resolve


def cut(source: TFLiteSource, hints: Hints, path: Path) -> TFLiteSource:
    """The same source when the hints only choose among its own inputs and outputs; else one written to `path`."""
    own_inputs, own_outputs = source.edges("inputs"), source.edges("outputs")
    tensors = source.model.subgraphs[0].tensors
    places = {id(tensor): index for index, tensor in enumerate(tensors)}
    indices = {text(tensor.name): index for index, tensor in enumerate(tensors)}
    indices |= {name: places[id(tensor)] for name, tensor in (own_inputs | own_outputs).items() if id(tensor) in places}
    known = [*own_inputs, *own_outputs, *indices]
    inputs, outputs, pins = (
        [resolve(name, known) for name in given] for given in (hints.inputs, hints.outputs, hints.pins)
    )
    if not pins and set(inputs) <= set(own_inputs) and set(outputs) <= set(own_outputs):
        return source
    model = parse(source.path)
    graph, outputs = model.subgraphs[0], outputs or list(own_outputs)
    for name, content in zip(pins, hints.pins.values(), strict=True):
        tensor = graph.tensors[indices[name]]
        model.buffers.append(schema.BufferT())
        model.buffers[-1].data = (
            np.ascontiguousarray(pinned_array(name, content, port_of(name, tensor))).view(np.uint8).ravel()
        )
        tensor.buffer = len(model.buffers) - 1
    given, needed, kept = {indices[name] for name in inputs + pins}, {indices[name] for name in outputs}, []
    for operator in reversed(graph.operators):
        if (needed - given).intersection(operator.outputs):
            needed.update(operator.inputs)
            kept.append(operator)
    inputs += [name for name in own_inputs if indices[name] in needed - given]
    graph.operators = kept[::-1]
    graph.inputs, graph.outputs = ([indices[name] for name in names] for names in (inputs, outputs))
    sign(model, inputs, outputs)
    save_model(model, path)
    return read_tflite(path)
