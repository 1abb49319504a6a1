"""Computes a node in a type that the runtime has a kernel for."""

from typing import Any

import numpy as np

from doctor_fixers.onnx.build import Results, op, remake
from doctor_fixers.onnx.graph import EXACT, Node, Value, schema_of
from doctor_fixers.onnx.lowering import ANY, Stage, lowering
from doctor_fixers.onnx.lowerings.elementary import truncated
from doctor_fixers.onnx.protos import type_string
from doctor_fixers.onnx.shaping import LARGEST_WHOLE, as_float, cast, exact_cast, require

_NOT_NUMERIC = ("Cast", "BitCast", "BitShift", "Shape", "Size")
_WIDE_INTEGERS = (np.int32, np.uint32, np.int64, np.uint64)
_NARROW_INTEGERS = (np.int8, np.uint8, np.int16, np.uint16)
_MAY_OVERFLOW = ("Add", "Sub", "Mul", "Neg", "Abs")
_WHOLE_LIMIT = f"integers are computed in float32: whole numbers are exact up to {LARGEST_WHOLE:,}"
_INT32_LIMIT = "int64 is computed in int32: values must fit in 32 bits"
# Two steps of float32.
_A_HAIR = 2**-22


def _retyped(node: Node, kinds: tuple[Any, ...], dtype: Any) -> list[Value]:
    """The node's results when operands of these kinds, where the operator allows, are `dtype`."""
    schema = schema_of(node.op)
    require(schema and schema.inputs and node.op not in _NOT_NUMERIC and not node.bodies)
    assert schema
    inputs = list(node.inputs)
    for index, value in enumerate(inputs):
        formal = schema.inputs[min(index, len(schema.inputs) - 1)]
        # An operand with a type of its own may mean something else in another type, as a mask does.
        is_data = formal.type_str in (schema.inputs[0].type_str, schema.outputs[0].type_str) or node.op == "Pow"
        if value and value.dtype is not None and value.dtype in kinds and type_string(dtype) in formal.types:
            if not is_data and value.is_float != (np.dtype(dtype).kind == "f"):
                continue
            if value.const is not None and np.dtype(dtype).kind == "i":
                value = op.Clip(value, np.iinfo(dtype).min, np.iinfo(dtype).max) if value.dtype == np.int64 else value
            inputs[index] = cast(value, dtype)
    require(tuple(inputs) != node.inputs)
    return remake(node, inputs)


def _restored(node: Node, results: list[Value]) -> list[Value]:
    return [exact_cast(result, output.dtype) for result, output in zip(results, node.outputs, strict=True)]


@lowering(ANY, stage=Stage.RESHAPE)
def widen_half_precision(node: Node) -> Results:
    """Compute half precision in float32."""
    halves = tuple(value.dtype for value in node.operands if value.is_float and value.dtype.itemsize == 2)
    return _restored(node, _retyped(node, halves, np.float32))


@lowering(ANY, stage=Stage.RESHAPE, limit="float64 is computed in float32: about 7 digits remain")
def narrow_float64(node: Node) -> Results:
    """Compute float64 in float32."""
    return _restored(node, _retyped(node, (np.float64,), np.float32))


def _whole_limit(node: Node) -> str | None:
    is_wide = any(value.dtype in _WIDE_INTEGERS for value in node.variables)
    is_wide_product = node.op == "Mul" and node.output.dtype in (np.int16, np.uint16)
    return _WHOLE_LIMIT if is_wide or is_wide_product else None


def _wrapped(whole: Value, dtype: Any) -> Value:
    """As an integer of a narrow type overflows."""
    if dtype not in _NARROW_INTEGERS:
        return whole
    bounds = np.iinfo(dtype)
    span = 2**bounds.bits
    return whole - op.Floor((whole - bounds.min) * (1 / span)) * span


def _whole_quotient(dividend: Value, divisor: Value) -> Value:
    """Rounded towards zero. A float quotient may be a hair off, so the remainder corrects it."""
    size, step = op.Abs(dividend), op.Abs(divisor)
    estimate = op.Floor(size / step)
    correction = op.Floor((size - estimate * step + 0.5) / step)
    return (estimate + correction) * (op.Sign(dividend) * op.Sign(divisor))


@lowering(ANY, stage=Stage.LAST_RESORT, limit=_INT32_LIMIT)
def narrow_int64(node: Node) -> Results:
    """Compute int64 in int32."""
    require(any(value.dtype == np.int64 for value in node.variables))
    return _restored(node, _retyped(node, (np.int64,), np.int32))


@lowering(ANY, stage=Stage.GENERIC, limit=_whole_limit)
def integers_in_float32(node: Node) -> Results:
    """Compute integers and booleans in float32."""
    kinds = tuple(value.dtype for value in node.operands if value.dtype is not None and value.dtype.kind in "biu")
    results = _retyped(node, kinds, np.float32)
    if node.output.is_float:
        return _restored(node, results)
    if node.op == "Div":
        results = [_whole_quotient(as_float(node[0]), as_float(node[1]))]
    elif node.op in _MAY_OVERFLOW:
        results = [_wrapped(results[0], node.output.dtype)]
    elif node.op == "Pow" and not node[1].is_float:
        results = [op.Round(results[0])]
    elif node.attr("reduction") == "mean":
        results = [op.Floor(results[0])]
    elif node.op in ("ReduceMean", "ReduceL2", "Pow"):
        # A result that should be whole may come out a hair below.
        results = [truncated(results[0] * (1 + _A_HAIR))]
    return _restored(node, results)


def _cast_limit(node: Node) -> str | None:
    is_wide = node[0].dtype in (*_WIDE_INTEGERS, np.float64)
    return _WHOLE_LIMIT if is_wide and node.output.dtype != np.bool_ else None


def _two_step_limit(node: Node) -> str | None:
    holds_more = [value.dtype not in (*_NARROW_INTEGERS, np.bool_) for value in (node[0], node.output)]
    return _INT32_LIMIT if all(holds_more) and EXACT not in node.tags else None


@lowering("Cast", ignores=["to"], limit=_cast_limit)
def cast_by_arithmetic(node: Node) -> Results:
    """A cast that rounds in arithmetic, for runtimes whose Cast only relabels."""
    require(EXACT not in node.tags and not node.output.is_float and node.output.dtype.kind != "O")
    if node.output.dtype == np.bool_:
        return exact_cast(op.Abs(op.Sign(as_float(node[0]))), bool)
    if node[0].is_float:
        return exact_cast(truncated(as_float(node[0])), node.output.dtype)
    fits = np.can_cast(node[0].dtype, node.output.dtype)
    return exact_cast(as_float(node[0]) if fits else _wrapped(as_float(node[0]), node.output.dtype), node.output.dtype)


@lowering("Cast", stage=Stage.GENERIC, ignores=["to"], limit=_two_step_limit)
def cast_in_two_steps(node: Node) -> Results:
    """A cast by way of int32."""
    require(np.int32 not in (node[0].dtype, node.output.dtype) and not (node[0].is_float and node.output.is_float))
    require(np.bool_ != node.output.dtype or EXACT in node.tags)
    return cast(
        op.Abs(cast(node[0], np.int32)) if node[0].dtype.kind in "bu" else cast(node[0], np.int32), node.output.dtype
    )
