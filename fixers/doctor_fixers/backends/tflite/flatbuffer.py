"""Serialises a graph of builtins."""

import hashlib
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from doctor import limits
from doctor_fixers.backends.tflite.builtins import type_code
from doctor_fixers.onnx.graph import Decline, Graph, Node, Value
from doctor_fixers.onnx.save import Names

SIGNATURE = b"serving_default"
_LEAST_VERSIONS = {"BROADCAST_TO": 2}
_ALIGNMENT = 16


class _AlignedBuffer(schema.BufferT):
    def Pack(self, builder: flatbuffers.Builder) -> int:
        """The schema asks for 16-byte alignment, which the generated Python leaves out."""
        if self.data is not None:
            builder.Prep(_ALIGNMENT, len(self.data))
        return int(super().Pack(builder))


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
    model.buffers = [_table(_AlignedBuffer, **vars(buffer)) for buffer in model.buffers]
    size = sum(len(buffer.data) + 64 for buffer in model.buffers if buffer.data is not None)
    if size > limits.MAX_PROTOBUF_BYTES:
        raise Decline("a flatbuffer cannot hold more than 2 GiB")
    builder = flatbuffers.Builder(size + 256 * sum(len(graph.tensors) for graph in model.subgraphs) + 1024)
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(memoryview(builder.Bytes)[builder.Head() :])


class Writer:
    def __init__(self) -> None:
        self._model = _table(
            schema.ModelT, version=3, description="model-doctor", subgraphs=[], buffers=[schema.BufferT()]
        )
        self._codes: dict[str, int] = {}
        self._buffers: dict[bytes, int] = {}

    def save(self, graph: Graph, names: list[str], path: Path) -> None:
        self._subgraph(graph, names)
        sign(self._model, [value.name for value in graph.inputs], names)
        self._model.operatorCodes = [
            _table(
                schema.OperatorCodeT,
                builtinCode=code,
                deprecatedBuiltinCode=min(code, 127),
                version=_LEAST_VERSIONS.get(name, 1),
            )
            for name in self._codes
            for code in [getattr(schema.BuiltinOperator, name)]
        ]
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
        return position

    def _operator(self, node: Node, inputs: list[int], outputs: list[int]) -> Any:
        code = self._codes.setdefault(node.name, len(self._codes))
        operator = _table(schema.OperatorT, opcodeIndex=code, inputs=inputs, outputs=outputs)
        options = {**node.attrs, **{key: self._subgraph(body, []) for key, body in node.bodies.items()}}
        if name := options.pop("table", None):
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{name}Options")
            operator.builtinOptions = _table(getattr(schema, f"{name}OptionsT"), **options)
        return operator

    def _tensor(self, value: Value, name: str) -> Any:
        shape = value.shape or ()
        if any(size and size >= 2**31 for size in shape):
            raise Decline("a TFLite tensor's sizes have 32 bits")
        tensor = _table(schema.TensorT, name=name, type=type_code(value.dtype), hasRank=value.shape is not None)
        tensor.shape = [1 if size is None else size for size in shape]
        if None in shape:
            tensor.shapeSignature = [-1 if size is None else size for size in shape]
        if value.const is not None and value.const.size:
            content = np.ascontiguousarray(value.const).reshape(-1).view(np.uint8)
            tensor.buffer = self._buffers.setdefault(hashlib.sha256(content.data).digest(), len(self._model.buffers))
            if tensor.buffer == len(self._model.buffers):
                self._model.buffers.append(_table(schema.BufferT, data=content))
        return tensor
