"""Types and attributes, to and from their protobuf form."""

from functools import cache
from typing import Any

import numpy as np
import onnx

from doctor_fixers.onnx.graph import Value, schema_of


@cache
def code_of(dtype: Any) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def dtype_of(code: int) -> Any:
    return onnx.helper.tensor_dtype_to_np_dtype(code) if code in onnx.helper.get_all_tensor_dtypes() else None


@cache
def type_string(dtype: Any) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(code_of(dtype)).lower()})"


def type_proto(value: Value) -> onnx.TypeProto:
    if value.dtype is None:
        return value.declared or onnx.TypeProto()
    return onnx.helper.make_tensor_type_proto(code_of(value.dtype), value.shape)


def value_of(proto: onnx.TypeProto, name: str = "") -> Value:
    if not proto.HasField("tensor_type"):
        return Value(None, None, name, proto)
    tensor = proto.tensor_type
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in tensor.shape.dim
    )
    return Value(dtype_of(tensor.elem_type), shape if tensor.HasField("shape") else None, name)


def attribute_proto(op: str, name: str, content: Any) -> onnx.AttributeProto:
    if isinstance(content, np.ndarray):
        return onnx.helper.make_attribute(name, onnx.numpy_helper.from_array(content))
    kind: Any = None
    if (schema := schema_of(op)) and name in schema.attributes:
        kind = getattr(onnx.AttributeProto, schema.attributes[name].type.name)  # type: ignore[attr-defined]
        content = float(content) if kind == onnx.AttributeProto.FLOAT else content
    elif isinstance(content, list | tuple) and not content:
        kind = onnx.AttributeProto.INTS
    return onnx.helper.make_attribute(name, content, attr_type=kind)


def node_proto(op: str, inputs: list[str], outputs: list[str], attrs: Any, name: str = "") -> onnx.NodeProto:
    domain, _, op_type = op.rpartition(":")
    while inputs and not inputs[-1] and op != "Loop":
        inputs = inputs[:-1]
    attributes = [attribute_proto(op, key, content) for key, content in sorted(attrs.items())]
    return onnx.NodeProto(
        op_type=op_type, domain=domain or None, name=name, input=inputs, output=outputs, attribute=attributes
    )
