"""Lowerings that need no knowledge of the operator."""

from dataclasses import replace

import onnx

from doctor.errors import Unrepairable
from doctor_fixers.onnx.build import Results, make, op
from doctor_fixers.onnx.graph import KEEP, Decline, Node, Value, defaults_of, schema_of
from doctor_fixers.onnx.infer import fold, single
from doctor_fixers.onnx.load import Loader
from doctor_fixers.onnx.lowering import ANY, Stage, lowering
from doctor_fixers.onnx.protos import type_proto
from doctor_fixers.onnx.shaping import require

_GUARDED = frozenset({"guarded"})


@lowering(ANY, stage=Stage.RESHAPE)
def fold_constants(node: Node) -> Results:
    """Compute what depends on no input ahead of time."""
    return fold(node, list(node.outputs)) if schema_of(node.op) and not node.bodies else None


@lowering(ANY, stage=Stage.LAST_RESORT)
def expand_definition(node: Node) -> Results:
    """An operator as the function that ONNX defines it by."""
    if not (schema := schema_of(node.op)) or node.bodies:
        return None
    attrs, function = {**defaults_of(node.op), **node.attrs}, onnx.FunctionProto()
    if schema.has_context_dependent_function:  # type: ignore[attr-defined]
        proto = single(replace(node, attrs=attrs), len(node.outputs))
        types = [type_proto(value).SerializeToString() if value else b"" for value in node.inputs]
        function.ParseFromString(schema.get_context_dependent_function(proto.SerializeToString(), types))  # type: ignore[attr-defined]
    elif schema.has_function:  # type: ignore[attr-defined]
        function = schema.function_body
    require(function.node)
    for inner in function.node:
        inner.name = node.origin
    try:
        return Loader({}).call(function, node.inputs, attrs, len(node.outputs))
    except Unrepairable as error:
        raise Decline(str(error)) from error


def _kept_reshape(value: Value, dims: list[int]) -> Value:
    return make("Reshape", [value, dims], tags=frozenset({KEEP}))[0]


def _guarded(node: Node, inputs: list[Value | None]) -> list[Value]:
    require(not _GUARDED & node.tags)
    return make(node.op, inputs, node.attrs, node.outputs, node.tags | _GUARDED, node.captures)


@lowering(ANY, stage=Stage.CONTEXT)
def block_fusion(node: Node) -> Results:
    """Put Max(x, x) before a node that the runtime fuses wrongly with its neighbour."""
    require(any(value.is_float for value in node.variables))
    return _guarded(node, [op.Max(v, v) if v and v.const is None and v.is_float else v for v in node.inputs])


@lowering(ANY, stage=Stage.CONTEXT)
def restate_shapes(node: Node) -> Results:
    """Put a Reshape on each side of a node whose shapes the runtime loses track of."""
    require(node.op != "Reshape")
    inputs = [_kept_reshape(v, v.dims) if v and v.const is None else v for v in node.inputs]
    return [_kept_reshape(value, value.dims) for value in _guarded(node, inputs)]


@lowering("Reshape", stage=Stage.GENERIC)
def reshape_through_row(node: Node) -> Results:
    """A Reshape by way of one row."""
    require(KEEP not in node.tags and [1, node[0].size] not in (node[0].dims, node.output.dims))
    return _kept_reshape(_kept_reshape(node[0], [1, node[0].size]), node.output.dims)
