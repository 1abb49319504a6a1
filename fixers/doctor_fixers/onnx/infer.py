"""The types and shapes of one node's outputs, and their values when its inputs are constant."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from doctor import limits
from doctor_fixers.onnx.graph import NEWEST, SMALL_CONSTANT, Node, Value, constant, schema_of
from doctor_fixers.onnx.protos import node_proto, type_proto, value_of

RANDOM = {
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
    "Bernoulli",
    "Multinomial",
    "Dropout",
}
# The last version of ai.onnx.ml in which the tree ensembles that exporters write are not deprecated.
_CLASSICAL_OPSET = 3
_IMPORTS = [onnx.helper.make_opsetid("", NEWEST), onnx.helper.make_opsetid("ai.onnx.ml", _CLASSICAL_OPSET)]
_NUMPY: dict[str, Any] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Less": np.less,
    "Equal": np.equal,
    "And": np.logical_and,
    "Sqrt": np.sqrt,
    "Where": np.where,
}
# The last three are exceptions of ONNX's C++ code, as Python sees them.
_OBJECTIONS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError, IndexError)
# A result may always be this many times as large as the constants that it is computed from.
_FREE_GROWTH = 4
_MOST_CACHED = 100_000
_inferred: dict[Any, list[Value]] = {}


def single(node: Node, count: int) -> onnx.NodeProto:
    inputs = [f"i{index}" if value else "" for index, value in enumerate(node.inputs)]
    return node_proto(node.op, inputs, [f"o{index}" for index in range(count)], node.attrs)


def _named_operands(node: Node) -> dict[str, Value]:
    """By the names that `single` gives them."""
    return {f"i{index}": value for index, value in enumerate(node.inputs) if value}


def _small_constants(operands: Mapping[str, Value]) -> dict[str, onnx.TensorProto]:
    return {
        name: onnx.numpy_helper.from_array(value.const)
        for name, value in operands.items()
        if value.const is not None and value.const.size <= SMALL_CONSTANT
    }


def _inferred_types(
    schema: onnx.defs.OpSchema, proto: onnx.NodeProto, operands: Mapping[str, Value]
) -> dict[str, onnx.TypeProto] | None:
    data = _small_constants(operands)
    try:
        types = {name: type_proto(value) for name, value in operands.items()}
        return onnx.shape_inference.infer_node_outputs(schema, proto, types, data, opset_imports=_IMPORTS)
    except _OBJECTIONS:
        return None


def infer(node: Node, count: int) -> list[Value] | None:
    """None for an operator that ONNX does not define. A node that makes no sense gets unknown shapes."""
    if not (schema := schema_of(node.op, _CLASSICAL_OPSET if ":" in node.op else NEWEST) or schema_of(node.op)):
        return None
    key = node.signature, count
    if key in _inferred:
        return _inferred[key]
    operands, proto = _named_operands(node), single(node, count)
    found = _inferred_types(schema, proto, operands)
    if found is None:
        shapeless = {name: Value(value.dtype, None, "", value.declared) for name, value in operands.items()}
        found = _inferred_types(schema, proto, shapeless) or {}
    unknown = Value(next((value.dtype for value in node.operands), None), None)
    outputs = [value_of(found[name]) if name in found and found[name].ByteSize() else unknown for name in proto.output]
    if all(value.dtype is not None for value in node.operands):
        if len(_inferred) > _MOST_CACHED:
            _inferred.clear()
        _inferred[key] = outputs
    return outputs


def fault_of(proto: onnx.NodeProto, operands: Mapping[str, Value], opsets: Mapping[str, int]) -> str | None:
    """What ONNX finds wrong with the node. It tells a malformed model from a fault in our own code."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, dict(opsets)
    name = f"{proto.domain}:{proto.op_type}".lstrip(":")
    try:
        if not any(attribute.HasField("g") for attribute in proto.attribute):
            onnx.checker.check_node(proto, context)
            if schema := schema_of(name, opsets.get(proto.domain, NEWEST)):
                types = {key: type_proto(value) for key, value in operands.items()}
                onnx.shape_inference.infer_node_outputs(schema, proto, types, _small_constants(operands))
    except _OBJECTIONS as objection:
        return str(objection).partition("\n")[0]
    return None


def fault_of_node(node: Node) -> str | None:
    if node.bodies or not schema_of(node.op):
        return None
    opsets = {entry.domain: entry.version for entry in _IMPORTS}
    return fault_of(single(node, len(node.outputs)), _named_operands(node), opsets)


def fold(node: Node, outputs: list[Value], most_bytes: int = limits.MAX_FOLDED_BYTES) -> list[Value] | None:
    """The node's results as constants, if ONNX's reference implementation can give them within the limit."""
    if node.op in RANDOM or node.variables or any(value.dtype is None for value in outputs):
        return None
    given = sum(value.array.nbytes for value in node.operands)
    for value in outputs:
        if value.is_static and math.prod(value.dims) * value.dtype.itemsize > max(most_bytes, _FREE_GROWTH * given):
            return None
        if not value.is_static and node.op not in ("NonZero", "Compress", "Unique"):
            return None
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            arrays = _evaluate(node, outputs)
            results = [constant(array, value.dtype) for array, value in zip(arrays, outputs, strict=False)]
    except Exception:  # The reference operators raise anything at all for what they lack.
        return None
    fits = all(
        not value.is_static or value.shape == result.shape for value, result in zip(outputs, results, strict=False)
    )
    return results if fits and len(results) == len(outputs) else None


def _evaluate(node: Node, outputs: list[Value]) -> Any:
    arrays = [value and value.const for value in node.inputs]
    first: Any = arrays[0] if arrays else None
    # The commonest operators are views or one numpy call, which spares importing the reference operators.
    if node.op in _NUMPY:
        return [_NUMPY[node.op](*arrays)]
    if node.op in ("Reshape", "Squeeze", "Unsqueeze", "Flatten"):
        return [first.reshape(outputs[0].dims)]
    if node.op == "Transpose":
        return [first.transpose(node.attr("perm"))]
    if node.op == "Concat":
        return [np.concatenate(arrays, node.attr("axis"))]  # type: ignore[arg-type]
    if node.op == "Gather":
        return [np.take(first, node[1].array, node.attr("axis"))]
    if (
        node.op == "Cast"
        and first.dtype.kind in "biuf"
        and outputs[0].dtype.isbuiltin == 1
        and outputs[0].dtype != object
    ):
        return [first.astype(outputs[0].dtype)]
    from onnx.reference import ReferenceEvaluator

    feeds = {f"i{index}": array for index, array in enumerate(arrays) if array is not None}
    return ReferenceEvaluator(single(node, len(outputs))).run(None, feeds)
