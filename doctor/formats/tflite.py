"""Reads TFLite flatbuffers through LiteRT's generated schema, which loads no native code."""

import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from ai_edge_litert import schema_py_generated as schema

from doctor.errors import UnreadableModel
from doctor.formats.sniff import mapped
from doctor.formats.source import Link, Source
from doctor.hints import Hints
from doctor.ports import Port
from doctor.results import Summary

OPERATOR_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
DTYPES = {
    code: name.lower().replace("string", "str") for name, code in vars(schema.TensorType).items() if name.isupper()
}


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
    family: ClassVar[str] = "tflite"
    model: Any

    def edges(self, side: str) -> dict[str, Any]:
        """The `inputs` or `outputs` tensors, under the first signature's names where there is one."""
        for signature in self.model.signatureDefs or ():
            tensors = self.model.subgraphs[signature.subgraphIndex].tensors
            return {text(entry.name): tensors[entry.tensorIndex] for entry in getattr(signature, side) or ()}
        graph = self.model.subgraphs[0]
        return {text(graph.tensors[index].name): graph.tensors[index] for index in getattr(graph, side)}

    def operators(self) -> Iterator[Operator]:
        for graph in self.model.subgraphs:
            for operator in graph.operators or ():
                code = self.model.operatorCodes[operator.opcodeIndex]
                inputs, outputs = (
                    [graph.tensors[index] for index in (() if side is None else side) if index >= 0]
                    for side in (operator.inputs, operator.outputs)
                )
                label = text(outputs[0].name) if outputs else ""
                yield Operator(operator_name(code), bool(code.customCode), code.version, label, inputs, outputs)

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
    parameters = tensor.quantization
    if parameters is None or parameters.scale is None or not len(parameters.scale) or parameters.zeroPoint is None:
        return None
    return float(parameters.scale[0]), int(parameters.zeroPoint[0])


def parse(path: Path) -> Any:
    return schema.ModelT.InitFromPackedBuf(mapped(path), 0)


def read_tflite(path: Path, hints: Hints | None = None) -> TFLiteSource:
    """Every table and index is visited here, because some runtimes crash on a file that is cut short."""
    try:
        source = TFLiteSource(path, "tflite", [path], parse(path))
        source.summary(Hints())
        for graph in source.model.subgraphs:
            for tensor in graph.tensors:
                buffer = source.model.buffers[tensor.buffer]
                if buffer.offset + buffer.size > path.stat().st_size:
                    raise IndexError
    except (struct.error, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise UnreadableModel(
            f"{path} is a TFLite file that is truncated or damaged; download or copy it again"
        ) from error
    return source
