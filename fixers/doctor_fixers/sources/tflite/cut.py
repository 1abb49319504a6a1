"""Applies --signature, --input, --output and --pin to a TFLite file's main graph."""

from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from doctor.formats.tflite import TFLiteSource, listed, parse, port_of, read_tflite, text
from doctor.hints import Hints
from doctor.proof.candidate import Step
from doctor.proof.subject import pinned_array
from doctor.workers.screen import reaches_out
from doctor_fixers.backends.tflite.flatbuffer import SIGNATURE, save_model, sign
from doctor_fixers.sources.onnx.cut import resolve
from doctor_fixers.sources.tflite.signatures import keep_signature


def prepare(source: TFLiteSource, hints: Hints, folder: Path) -> tuple[TFLiteSource, tuple[Step, ...]]:
    """A file with one entry point and the edges that were asked for; and the steps, if the user's own will not do."""
    steps, file = [], source
    if len(source.signatures) > 1 or source.main:
        model = parse(source.path)
        keep_signature(model, source.signature.signatureKey)
        save_model(model, path := folder / "signature.tflite")
        file = read_tflite(path)
        if source.signature is not next(iter(source.signatures.values())) or any(map(reaches_out, source.flex_names())):
            steps.append(signature_step(source))
    elif _is_misled(source):
        model = parse(source.path)
        sign(model, *(list(source.edges(side)) for side in ("inputs", "outputs")))
        save_model(model, path := folder / "signature.tflite")
        file = read_tflite(path)
        steps.append(Step("mend-signature", "pointed the signature at the model's real inputs and outputs"))
    if (shorter := _cut(file, hints, folder / "cut.tflite")) is not file:
        steps.append(Step("cut", "cut the model at the given inputs, outputs and pins"))
    return shorter, tuple(steps)


def signature_step(source: TFLiteSource) -> Step:
    kept = text(source.signature.signatureKey)
    others = ", ".join(f"`{key}`" for key in source.signatures if key != kept)
    limit = f"it leaves out the other signatures ({others}); choose one with --signature" if others else None
    return Step("keep-signature", f"took the signature `{kept}`", limit=limit)


def _is_misled(source: TFLiteSource) -> bool:
    """Whether a caller that uses the tensors' names would still reach a stale signature."""
    stale = [] if source.signature else listed(source.model.signatureDefs)
    return any({text(entry.name) for entry in listed(each.inputs)} == set(source.edges("inputs")) for each in stale)


def _cut(source: TFLiteSource, hints: Hints, path: Path) -> TFLiteSource:
    """The same source when the hints only choose among its own inputs and outputs; else one written to `path`."""
    own_inputs, own_outputs = source.edge_indices("inputs"), source.edge_indices("outputs")
    indices = {text(tensor.name): index for index, tensor in enumerate(source.model.subgraphs[0].tensors)}
    indices |= own_inputs | own_outputs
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
        # One with no results sets up or updates variables.
        if (needed - given).intersection(listed(operator.outputs)) or not listed(operator.outputs):
            needed.update(listed(operator.inputs))
            kept.append(operator)
    inputs += [name for name in own_inputs if indices[name] in needed - given]
    graph.operators = kept[::-1]
    graph.inputs, graph.outputs = ([indices[name] for name in names] for names in (inputs, outputs))
    sign(model, inputs, outputs)
    keep_signature(model, SIGNATURE)
    save_model(model, path)
    return read_tflite(path)
