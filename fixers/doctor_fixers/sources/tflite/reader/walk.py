"""Goes through a subgraph's operators in order, and keeps the value of each tensor."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from doctor import limits
from doctor.errors import Unrepairable
from doctor.formats.tflite import FLEX, TFLiteSource, listed, operator_name, port_of, quantization, text
from doctor.ports import Dims, State
from doctor.registry import import_submodules
from doctor_fixers.onnx.build import origin
from doctor_fixers.onnx.graph import Decline, Graph, Value, constant
from doctor_fixers.onnx.layout import name_before_transpose
from doctor_fixers.onnx.save import lowest_opset
from doctor_fixers.onnx.shaping import cast
from doctor_fixers.sources.tflite.reader.operation import Complex, Operation, Reading, linear, readings
from doctor_fixers.sources.tflite.reader.scales import scale_of
from doctor_fixers.sources.tflite.reader.storage import dtype_of, stored_array
from doctor_fixers.sources.tflite.reader.variables import Variables

# Old enough for most runtimes in use, unless an operator such as Gelu came later.
_LEAST_OPSET, _MOST_OPSET = 17, 20
# From a serialised node of TensorFlow's, its operands and the number of its results: those results.
NodeTranslator = Callable[[bytes, list[Value], int], list[Value]]
# Their kernels never look at scales, and TOCO sometimes gave their results another scale than their operands.
_BLIND_TO_SCALES = (
    "AVERAGE_POOL_2D", "BATCH_TO_SPACE_ND", "DEPTH_TO_SPACE", "EXPAND_DIMS", "GATHER", "MAXIMUM", "MAX_POOL_2D",
    "MINIMUM", "PAD", "RESHAPE", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "SLICE", "SPACE_TO_BATCH_ND",
    "SPACE_TO_DEPTH", "SPLIT", "SPLIT_V", "SQUEEZE", "STRIDED_SLICE", "TILE", "TRANSPOSE",
)  # fmt: skip


@dataclass
class Scope:
    """The tensors of one subgraph in one call. `depth` counts the calls around it."""

    model: Any
    number: int
    variables: Variables
    translate_node: NodeTranslator
    depth: int = 0
    _shared: dict[Hashable, Value] = field(default_factory=dict)
    _reals: dict[int, Any] = field(default_factory=dict)
    _codes: dict[int, Value] = field(default_factory=dict)

    def once(self, key: Hashable, build: Callable[[], Value]) -> Value:
        """An unrolled loop uses the same weights many times, and the file should have them once."""
        if key not in self._shared:
            self._shared[key] = build()
        return self._shared[key]

    @property
    def subgraph(self) -> Any:
        return self.model.subgraphs[self.number]

    @property
    def tensors(self) -> Sequence[Any]:
        return self.subgraph.tensors

    def call(self, number: int, arguments: Sequence[Any]) -> list[Any]:
        """The results of another subgraph. Quantised tensors go in and come out as real numbers."""
        if self.depth >= limits.MAX_NESTING:
            raise Decline(f"subgraphs nest deeper than the limit of {limits.MAX_NESTING}")
        inner = Scope(self.model, number, self.variables, self.translate_node, self.depth + 1)
        inner._reals.update(zip(listed(inner.subgraph.inputs), arguments, strict=True))
        inner.run(listed(inner.subgraph.operators))
        return [inner.real(index) for index in listed(inner.subgraph.outputs)]

    def run(self, operators: Sequence[Any]) -> None:
        for raw in operators:
            operation = Operation(operator_name(self.model.operatorCodes[raw.opcodeIndex]), raw, self)
            label = text(operation.results[0].name) if operation.results else operation.name
            if not (reading := _reading(operation.name)):
                raise self._unknown(operation, label)
            with origin(label):
                try:
                    for index, result in zip(listed(raw.outputs), _results(operation, reading), strict=True):
                        self.assign(index, result)
                except Decline as reason:
                    message = f"this {operation.name} cannot be converted: {reason}"
                    raise Unrepairable(message, label) from reason

    def feed(self, index: int, value: Value) -> None:
        """`value` is of the tensor's own type."""
        if not (scale := scale_of(self.tensors[index])):
            self._reals[index] = value
        elif value.dtype == np.int8:
            self._reals[index] = scale.rounded(scale.real(value))
            self._codes[index] = value
        else:
            self._reals[index], self._codes[index] = scale.real(value), value

    def assign(self, index: int, result: Any) -> None:
        tensor = self.tensors[index]
        if not isinstance(result, Value) or tensor.type == schema.TensorType.VARIANT:
            self._reals[index] = result
        elif (scale := scale_of(tensor)) and result.is_float:
            codes = _named(scale.inside.codes(result), tensor)
            is_stored = codes.const is not None
            self._reals[index] = (
                constant(scale.inside.real_array(codes.array)) if is_stored else scale.inside.real(codes)
            )
            self._codes[index] = codes if scale.zero.dtype != np.int8 else scale.codes(result)
        elif scale:
            self.feed(index, _named(cast(result, dtype_of(tensor)), tensor))
        else:
            self._reals[index] = _named(cast(result, dtype_of(tensor)), tensor)

    def real(self, index: int) -> Any:
        if index not in self._reals:
            self._reals[index] = self._from_file(index)
        return self._reals[index]

    def stored(self, index: int) -> Value:
        if not (scale := scale_of(self.tensors[index])):
            return self.real(index)
        if index in self._codes:
            return self._codes[index]
        array = stored_array(self.model, self.tensors[index])
        return scale.codes(self.real(index)) if array is None else constant(array)

    def _from_file(self, index: int) -> Value | Complex:
        tensor = self.tensors[index]
        name, array = text(tensor.name), stored_array(self.model, tensor)
        if array is None:
            if 0 not in listed(tensor.shape):
                raise Decline(f"nothing produces `{name}`")
            array = np.zeros(tensor.shape, dtype_of(tensor))
        if array.dtype.kind == "c":
            return Complex(constant(array.real), constant(array.imag))
        if blocks := getattr(getattr(tensor.quantization, "details", None), "blockSize", 0):
            steps = self.real(tensor.quantization.details.scales).array.astype(np.float32)
            array = (array.reshape(-1, blocks) * steps.reshape(-1, 1)).reshape(array.shape)
        elif scale := scale_of(tensor):
            array = scale.real_array(array)
        return constant(array, name=name)

    def _unknown(self, operation: Operation, label: str) -> Unrepairable:
        name = operation.name
        if name == "edgetpu-custom-op":
            reason = "the network was compiled for the Edge TPU, into one block that only that device can run"
            return Unrepairable(reason, label, "give the file from before edgetpu_compiler, without `_edgetpu`")
        if self.model.operatorCodes[operation.raw.opcodeIndex].customCode:
            reason = f"`{name}` is a custom operator: the file has its name, but not what it computes"
        else:
            reason = f"the builtin {name} has no translation here"
        return Unrepairable(reason, label)


def _named(value: Value, tensor: Any) -> Value:
    value.name = value.name or text(tensor.name)
    name_before_transpose(value, value.name)
    return value


def _reading(name: str) -> Reading | None:
    return readings.get(name) or (readings[FLEX] if name.startswith(FLEX) else None)


def _relabelled(operation: Operation) -> dict[int, Value]:
    """The operands whose codes the operator takes to be at its result's scale, though they are not."""
    if operation.name not in _BLIND_TO_SCALES or not (scale := scale_of(operation.results[0])):
        return {}
    own = quantization(operation.results[0])
    quantised = [n for n in range(len(operation.inputs)) if operation.has(n) and operation.scale(n)]
    return {n: scale.real(operation.stored(n)) for n in quantised if quantization(operation.tensor(n)) != own}


def _results(operation: Operation, reading: Reading) -> list[Any]:
    def read(replaced: dict[int, Value]) -> list[Any]:
        results = reading(replace(operation, replaced=replaced))
        return results if isinstance(results, list) else [results]

    if relabelled := _relabelled(operation):
        return read(relabelled)
    if operation.name not in linear:
        return read({})
    contents = {n: operation.content(n) for n in range(len(operation.inputs)) if operation.has(n)}
    if not (pairs := {n: content for n, content in contents.items() if isinstance(content, Complex)}):
        return read({})
    reals = read({n: pair.real for n, pair in pairs.items()})
    return list(map(Complex, reals, read({n: pair.imaginary for n, pair in pairs.items()}), strict=False))


def read_model(
    source: TFLiteSource, translate_node: NodeTranslator, shapes: Mapping[str, Dims] | None = None
) -> tuple[Graph, tuple[State, ...]]:
    """The graph has the source's names at its edges, and its states after them. `shapes` replace the inputs' own."""
    import_submodules("doctor_fixers.sources.tflite.reader.operators")
    variables = Variables(taken=[*source.edges("inputs"), *source.edges("outputs")])
    scope = Scope(source.model, source.main, variables, translate_node)
    inputs, outputs = [], {}
    try:
        for name, index in source.edge_indices("inputs").items():
            tensor = scope.tensors[index]
            inputs.append(Value(dtype_of(tensor), (shapes or {}).get(name, port_of(name, tensor).shape), name))
            with origin(name):
                scope.feed(index, inputs[-1])
        scope.run(listed(scope.subgraph.operators))
        for name, index in source.edge_indices("outputs").items():
            outputs[name] = scope.stored(index)
            if not isinstance(outputs[name], Value):
                raise Decline(f"the output `{name}` is not a tensor of real numbers")
        states = variables.states()
    except Decline as reason:
        raise Unrepairable(f"it cannot be converted: {reason}") from reason
    inputs += [before for _, before, _ in states]
    outputs |= {state.next: after for state, _, after in states}
    graph = Graph(inputs, list(outputs.values()), list(outputs))
    opset = min(lowest_opset(graph, _LEAST_OPSET), _MOST_OPSET)
    return replace(graph, opsets={"": opset}), tuple(state for state, _, _ in states)
