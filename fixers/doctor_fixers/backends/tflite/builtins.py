"""TFLite's built-in operators as nodes of our graph, named `tfl:NAME`, with their options as attributes."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from doctor.ports import Dims
from doctor_fixers.onnx.build import make
from doctor_fixers.onnx.graph import Decline, Value, constant

PREFIX = "tfl:"
TYPES = {
    np.dtype(name.lower()): getattr(schema.TensorType, name)
    for name in ("FLOAT32", "INT32", "INT64", "INT16", "INT8", "UINT8", "UINT32", "BOOL")
}


def builtin(
    name: str, inputs: list[Any], like: Value, shape: Dims | None = None, dtype: Any = None, **options: Any
) -> Value:
    """The output is typed like `like`, unless a shape or type is given. `options` has the table's name in `table`."""
    return make(PREFIX + name, inputs, options, [Value(dtype or like.dtype, like.shape if shape is None else shape)])[0]


def int32(values: Any) -> Value:
    """Index operands are int32 in nearly every kernel."""
    if not isinstance(values, Value):
        return constant(np.clip(np.asarray(values, np.int64), -(2**31), 2**31 - 1), np.int32)
    if values.const is not None:
        return int32(values.const)
    return values if values.dtype == np.int32 else builtin("CAST", [values], values, dtype=np.int32)


def type_code(dtype: Any) -> int:
    if dtype not in TYPES:
        raise Decline(f"TFLite has next to no kernels for {dtype or 'values that are not tensors'}")
    return int(TYPES[dtype])


def stored_type_code(value: Value) -> int:
    """Weights may also be float16, for DEQUANTIZE to read."""
    is_half = value.const is not None and value.dtype == np.float16
    return int(schema.TensorType.FLOAT16) if is_half else type_code(value.dtype)
