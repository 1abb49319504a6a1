"""Reads TFLite flatbuffers through LiteRT's generated schema, which loads no native code."""

import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from doctor.errors import UnreadableModel, unknown_name
from doctor.formats.sniff import mapped
from doctor.formats.source import Link, Notes, Source
from doctor.hints import Hints
from doctor.ports import Port
from doctor.results import Summary

OPERATOR_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
DTYPES = {
    code: name.lower().replace("string", "str") for name, code in vars(schema.TensorType).items() if name.isupper()
}
# What the name of a Select TensorFlow operator starts with.
FLEX = "Flex"
_SIDE_EFFECTS = ("ASSIGN_VARIABLE", "FlexSave", "FlexSaveV2", "FlexRestore", "FlexRestoreV2")


def listed(vector: Any) -> list[Any]:
    """A flatbuffer's vector is None when it is absent, and an array when it holds numbers."""
    if vector is None:
        return []
    return list(vector.tolist() if isinstance(vector, np.ndarray) else vector)


def text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")


@dataclass(frozen=True)
class Operator:
    """`name` is the builtin's name, or the custom code. `label` is its first output's name."""

    name: str
    is_custom: bool
    version: int
    label: str
    inputs: list[Any]
    outputs: list[Any]


@dataclass
class TFLiteSource(Source):
    """`wanted` is the signature that the user asked for."""

    family: ClassVar[str] = "tflite"
    model: Any
    wanted: str | None = None

    @cached_property
    def signatures(self) -> dict[str, Any]:
        """In the interpreter's order. Teachable Machine leaves one that points inside the model, which is no use."""
        found = {text(signature.signatureKey): signature for signature in listed(self.model.signatureDefs)}
        return {key: found[key] for key in sorted(found) if not self._is_stale(found[key])}

    @cached_property
    def signature(self) -> Any:
        """The first that only computes, as `infer` does beside `restore`, `save` and `train`. None if there is none."""
        if self.wanted is not None:
            if self.wanted not in self.signatures:
                raise unknown_name("signature", self.wanted, self.signatures)
            return self.signatures[self.wanted]
        return min(self.signatures.values(), key=self._has_side_effects, default=None)

    @property
    def main(self) -> int:
        """The number of the subgraph that is called."""
        return int(self.signature.subgraphIndex) if self.signature else 0

    def edge_indices(self, side: str) -> dict[str, int]:
        """The `inputs` or `outputs`, under the signature's names where there is one."""
        if self.signature:
            return {text(entry.name): int(entry.tensorIndex) for entry in listed(getattr(self.signature, side))}
        graph = self.model.subgraphs[0]
        return {text(graph.tensors[index].name): index for index in listed(getattr(graph, side))}

    def baked_reshapes(self) -> Iterator[Operator]:
        """Those whose input is open, and whose stored sizes have no -1."""
        for operator in self.operators():
            if operator.name == "RESHAPE" and len(operator.inputs) > 1:
                is_open = None in (port_of("", operator.inputs[0]).shape or ())
                sizes = self.model.buffers[operator.inputs[1].buffer].data
                if is_open and sizes is not None and b"\xff\xff\xff\xff" not in bytes(sizes):
                    yield operator

    def edges(self, side: str) -> dict[str, Any]:
        tensors = self.model.subgraphs[self.main].tensors
        return {name: tensors[index] for name, index in self.edge_indices(side).items()}

    def _is_stale(self, signature: Any) -> bool:
        graph = self.model.subgraphs[signature.subgraphIndex]
        return any(
            entry.tensorIndex not in listed(getattr(graph, side))
            for side in ("inputs", "outputs")
            for entry in listed(getattr(signature, side))
        )

    def _has_side_effects(self, signature: Any) -> bool:
        operators = listed(self.model.subgraphs[signature.subgraphIndex].operators)
        return any(operator_name(self.model.operatorCodes[raw.opcodeIndex]) in _SIDE_EFFECTS for raw in operators)

    def operators(self) -> Iterator[Operator]:
        for graph in self.model.subgraphs:
            for operator in graph.operators or ():
                code = self.model.operatorCodes[operator.opcodeIndex]
                inputs, outputs = (
                    [graph.tensors[index] for index in listed(side) if index >= 0]
                    for side in (operator.inputs, operator.outputs)
                )
                label = text(outputs[0].name) if outputs else ""
                yield Operator(operator_name(code), bool(code.customCode), code.version, label, inputs, outputs)

    def flex_names(self) -> list[str]:
        """The operators of TensorFlow's own that the file needs."""
        names = map(operator_name, listed(self.model.operatorCodes))
        return [name.removeprefix(FLEX) for name in names if name.startswith(FLEX)]

    def notes(self) -> Notes:
        from doctor.formats.tflite_files import notes_of

        return notes_of(self.model, self.path)

    def links(self) -> list[Link]:
        return [Link(op.label, op.name, [text(read.name) for read in op.inputs]) for op in self.operators()]

    def summary(self, hints: Hints) -> Summary:
        inputs, outputs = (tuple(port_of(*edge) for edge in self.edges(side).items()) for side in ("inputs", "outputs"))
        operators = dict(Counter(operator.name for operator in self.operators()).most_common())
        return Summary(self.format, self.size, inputs, outputs, operators, {"schema": str(self.model.version)})


def operator_name(code: Any) -> str:
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    return text(code.customCode) if code.customCode else OPERATOR_NAMES.get(number, f"builtin {number}")


def port_of(name: str, tensor: Any) -> Port:
    shape = next((dims for dims in (tensor.shapeSignature, tensor.shape) if dims is not None), ())
    return Port(name, DTYPES.get(tensor.type), tuple(int(size) if size >= 0 else None for size in shape))


def quantization(tensor: Any) -> tuple[float, int] | None:
    """The first scale and zero point. Old converters write a scale of 0 where there is none."""
    parameters = tensor.quantization
    if parameters is None or parameters.zeroPoint is None or not any(listed(parameters.scale)):
        return None
    return float(parameters.scale[0]), int(parameters.zeroPoint[0])


def parse(path: Path, copy: bytes | None = None) -> Any:
    """The model, with each buffer's data at hand and a name of its own for each tensor.

    The buffers are mapped from the file. To write over that file, give a `copy` of its content.
    """
    content = copy or mapped(path)
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    for buffer in listed(model.buffers):
        # Large models keep their weights after the flatbuffer. The offsets 0 and 1 mean that there are none.
        if buffer.offset > 1:
            buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
        buffer.offset = buffer.size = 0
    for graph in model.subgraphs:
        _name_tensors(graph)
        for raw in listed(graph.operators):
            if raw.largeCustomOptionsOffset > 1:
                raw.customOptions = np.frombuffer(
                    content, np.uint8, raw.largeCustomOptionsSize, raw.largeCustomOptionsOffset
                )
            raw.largeCustomOptionsOffset = raw.largeCustomOptionsSize = 0
    return model


def _name_tensors(graph: Any) -> None:
    """Names may be stripped, or used twice. The inputs and outputs have the first claim to theirs."""
    taken = set()
    for index in dict.fromkeys([*listed(graph.inputs), *listed(graph.outputs), *range(len(listed(graph.tensors)))]):
        tensor = graph.tensors[index]
        if not tensor.name or tensor.name in taken:
            tensor.name = (tensor.name or b"tensor") + f"_{index}".encode()
        taken.add(tensor.name)


def read_tflite(path: Path, hints: Hints | None = None) -> TFLiteSource:
    """Every table and index is visited here, because some runtimes crash on a file that is cut short."""
    try:
        source = TFLiteSource(path, "tflite", [path], parse(path), hints.signature if hints else None)
        source.summary(Hints())
        for graph in source.model.subgraphs:
            if any(tensor.buffer >= len(source.model.buffers) for tensor in listed(graph.tensors)):
                raise IndexError
    except (struct.error, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise UnreadableModel(
            f"{path} is a TFLite file that is truncated or damaged; download or copy it again"
        ) from error
    return source
