"""Repairs operands whose types the operator's definition forbids."""

import numpy as np

from doctor_fixers.onnx.build import op
from doctor_fixers.onnx.graph import Value, schema_of
from doctor_fixers.onnx.protos import code_of, type_string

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
