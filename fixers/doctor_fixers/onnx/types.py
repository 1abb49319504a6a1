"""Element types: those that an operator's definition forbids, and those that a runtime lacks."""

from typing import Any

import numpy as np

from doctor_fixers.onnx.build import Results, op, remake
from doctor_fixers.onnx.graph import Node, Value, schema_of
from doctor_fixers.onnx.protos import code_of, dtype_of, type_string

_WIDER = (np.int64, np.int32, np.float32, np.bool_)


def agreeing_types(name: str, inputs: list[Value | None]) -> list[Value | None]:
    """Operands that share a type variable get one type, and that type is one that the operator takes."""
    if not (schema := schema_of(name)) or not schema.inputs:
        return inputs
    formals = schema.inputs
    groups: dict[str, list[tuple[int, Value]]] = {}
    for index, value in enumerate(inputs):
        formal = formals[min(index, len(formals) - 1)]
        if value and value.dtype is not None and value.dtype.kind in "biuf" and formal.is_homogeneous:
            groups.setdefault(formal.type_str, []).append((index, value))
    repaired = list(inputs)
    for members in groups.values():
        dtype = _promoted([value for _, value in members])
        allowed = formals[min(members[0][0], len(formals) - 1)].types
        if type_string(dtype) not in allowed:
            choices = (np.float32, *_WIDER) if dtype.kind == "f" else _WIDER
            dtype = next((np.dtype(other) for other in choices if type_string(other) in allowed), dtype)
        for index, value in members:
            repaired[index] = value if value.dtype == dtype else op.Cast(value, to=code_of(dtype))
    return repaired


def _promoted(values: list[Value]) -> np.dtype:
    """As the frameworks do: a float beats an integer, and a float constant takes the tensor's precision."""
    if len({value.dtype for value in values}) == 1:
        return np.dtype(values[0].dtype)
    if floats := [value for value in values if value.is_float]:
        values = [value for value in floats if value.const is None] or floats
    return np.result_type(*(value.dtype for value in values))


def in_float32(node: Node) -> Results:
    """The node with no other float type than float32, given inputs that have none."""

    def is_other(dtype: Any) -> bool:
        return dtype in (np.float16, np.float64) or getattr(dtype, "name", "") == "bfloat16"

    inputs = [
        op.Cast(value, to=code_of(np.float32)) if value and is_other(value.dtype) else value for value in node.inputs
    ]
    attrs: dict[str, Any] = {
        key: code_of(np.float32) for key in ("to", "dtype") if is_other(dtype_of(node.attrs.get(key, 0)))
    }
    if isinstance(fill := node.attrs.get("value"), np.ndarray) and is_other(fill.dtype):
        attrs["value"] = fill.astype(np.float32)
    return remake(node, inputs, **attrs) if attrs or tuple(inputs) != node.inputs else None
