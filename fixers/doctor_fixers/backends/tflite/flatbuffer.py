"""Serialises a graph of builtins."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from doctor.formats.tflite_files import set_entry, write_tflite
from doctor_fixers.backends.tflite.builtins import stored_type_code
from doctor_fixers.backends.tflite.versions import least_release, version_of
from doctor_fixers.onnx.graph import Decline, Graph, Node, Value
from doctor_fixers.onnx.save import Names

SIGNATURE = b"serving_default"
# TFLiteConverter pads the release to this many bytes.
_RELEASE_BYTES = 16


def _table(kind: Any, **fields: Any) -> Any:
    table = kind()
    vars(table).update(fields)
    return table


def sign(model: Any, inputs: list[str], outputs: list[str]) -> None:
    """Give the model one signature, with these names for the main graph's inputs and outputs."""
    main = model.subgraphs[0]
    if len(main.inputs) != len(inputs) or len(main.outputs) != len(outputs):
        raise Decline("the converted model has other inputs or outputs than the source")
    fed, fetched = (
        [
            _table(schema.TensorMapT, name=name, tensorIndex=int(index))
            for name, index in zip(names, indices, strict=True)
        ]
        for names, indices in ((inputs, main.inputs), (outputs, main.outputs))
    )
    model.signatureDefs = [_table(schema.SignatureDefT, inputs=fed, outputs=fetched, signatureKey=SIGNATURE)]


def save_model(model: Any, path: Path) -> None:
    try:
        write_tflite(model, path)
    except OverflowError as error:
        raise Decline(str(error)) from error


def _quantization(scale: Any) -> Any:
    step, zero = np.asarray(scale.step, np.float32), np.asarray(scale.zero, np.int64)
    return _table(schema.QuantizationParametersT, scale=step, zeroPoint=zero, quantizedDimension=scale.axis)


class Writer:
    def __init__(self) -> None:
        self._model = _table(
            schema.ModelT, version=3, description="model-doctor", subgraphs=[], buffers=[schema.BufferT()]
        )
        self._codes: dict[str, int] = {}
        self._versions: dict[str, int] = {}
        self._buffers: dict[bytes, int] = {}

    def save(self, graph: Graph, names: list[str], path: Path) -> None:
        self._subgraph(graph, names)
        sign(self._model, [value.name for value in graph.inputs], names)
        self._model.operatorCodes = [
            _table(
                schema.OperatorCodeT,
                builtinCode=code,
                deprecatedBuiltinCode=min(code, 127),
                version=self._versions[name],
            )
            for name in self._codes
            for code in [getattr(schema.BuiltinOperator, name)]
        ]
        set_entry(
            self._model, "min_runtime_version", least_release(self._versions).encode().ljust(_RELEASE_BYTES, b"\0")
        )
        save_model(self._model, path)

    def _subgraph(self, graph: Graph, output_names: list[str]) -> int:
        table = _table(schema.SubGraphT, tensors=[], name=f"graph{len(self._model.subgraphs)}")
        self._model.subgraphs.append(table)
        position = len(self._model.subgraphs) - 1
        reserved = dict(zip(graph.outputs, output_names, strict=False)) | {value: value.name for value in graph.inputs}
        names, indices = Names(reserved.values()), dict[Value, int]()

        def index(value: Value | None) -> int:
            if value is not None and value not in indices:
                indices[value] = len(table.tensors)
                name = reserved.get(value) or names.fresh(
                    value.name or (value.node.origin if value.node else "constant")
                )
                table.tensors.append(self._tensor(value, name))
            return -1 if value is None else indices[value]

        table.inputs = list(map(index, graph.inputs))
        table.operators = [
            self._operator(node, list(map(index, node.inputs)), list(map(index, node.outputs))) for node in graph.nodes
        ]
        table.outputs = list(map(index, graph.outputs))
        for node in graph.nodes:
            for value, scale in zip((*node.inputs, *node.outputs), node.attrs.get("scales", ()), strict=False):
                if scale:
                    table.tensors[index(value)].quantization = _quantization(scale)
        return position

    def _operator(self, node: Node, inputs: list[int], outputs: list[int]) -> Any:
        code = self._codes.setdefault(node.name, len(self._codes))
        self._versions[node.name] = max(self._versions.get(node.name, 1), version_of(node))
        operator = _table(schema.OperatorT, opcodeIndex=code, inputs=inputs, outputs=outputs)
        options = {**node.attrs, **{key: self._subgraph(body, []) for key, body in node.bodies.items()}}
        options.pop("scales", None)
        if name := options.pop("table", None):
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{name}Options")
            operator.builtinOptions = _table(getattr(schema, f"{name}OptionsT"), **options)
        return operator

    def _tensor(self, value: Value, name: str) -> Any:
        shape = value.shape or ()
        if any(size and size >= 2**31 for size in shape):
            raise Decline("a TFLite tensor's sizes have 32 bits")
        tensor = _table(schema.TensorT, name=name, type=stored_type_code(value), hasRank=value.shape is not None)
        tensor.shape = [1 if size is None else size for size in shape]
        if None in shape:
            tensor.shapeSignature = [-1 if size is None else size for size in shape]
        if value.const is not None and value.const.size:
            content = np.ascontiguousarray(value.const).reshape(-1).view(np.uint8)
            tensor.buffer = self._buffers.setdefault(hashlib.sha256(content.data).digest(), len(self._model.buffers))
            if tensor.buffer == len(self._model.buffers):
                self._model.buffers.append(_table(schema.BufferT, data=content))
        return tensor
