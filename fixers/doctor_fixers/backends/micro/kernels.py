"""Builtins in the forms that TFLite Micro's kernels take. The search lowers what is declined or refused."""

from collections.abc import Callable
from typing import Any

import numpy as np

from doctor.runtimes.micro.operators import MOST_JOINED, RESOLVER_METHODS
from doctor_fixers.backends.tflite.backend import with_own_outputs
from doctor_fixers.backends.tflite.builtins import PREFIX, builtin
from doctor_fixers.backends.tflite.fixed import without_int64
from doctor_fixers.backends.tflite.integers import Scale
from doctor_fixers.onnx.build import Results, rebuild, remake
from doctor_fixers.onnx.graph import Graph, Node, Value, constant
from doctor_fixers.onnx.shaping import require

# Bytes as plain numbers, and the same numbers held in int8.
_UNSIGNED, _SIGNED = (Scale(np.ones(1, np.float32), np.array([zero])) for zero in (0, -128))


def for_micro(graph: Graph) -> Graph:
    graph = rebuild(without_int64(graph), _rewritten)
    for node in graph.nodes:
        require(node.name in RESOLVER_METHODS, f"TFLite Micro has no kernel for {node.name}")
        is_static = all(value.is_static for value in (*node.operands, *node.outputs))
        require(is_static, "TFLite Micro plans its memory before the first call, so every size must be fixed")
    return graph


def _rewritten(node: Node) -> Results:
    if node.bodies:
        return remake(node, **{key: with_own_outputs(for_micro(body)) for key, body in node.bodies.items()})
    return _REWRITES[node.name](node) if node.name in _REWRITES else None


def _binary(name: str, first: Value, second: Any, dtype: Any = None) -> Value:
    second = second if isinstance(second, Value) else constant(second, first.dtype)
    table = name.title() if name in ("ADD", "SUB", "MUL") else None
    shape = np.broadcast_shapes(tuple(first.dims), tuple(second.dims))
    return builtin(name, [first, second], first, shape, dtype, table=table)


def _converted(value: Value, dtype: Any) -> Value:
    """CAST neither reads nor writes uint8, and writes no bool."""
    if value.dtype == dtype or value.const is not None:
        return value if value.const is None else constant(value.const.astype(dtype))
    if value.dtype == np.uint8:
        maker = value.made_by(f"{PREFIX}QUANTIZE")
        # A tensor has one scale, which its maker has set.
        scale = maker.attrs["scales"][1] if maker else _UNSIGNED
        real = builtin("DEQUANTIZE", [value], value, dtype=np.float32, scales=(scale, None))
        if not scale.is_like(_UNSIGNED):
            real = _binary("ADD", builtin("ROUND", [_binary("MUL", real, 1 / scale.step[0])], real), scale.zero[0])
        return _converted(real, dtype)
    if dtype == np.bool_:
        return _binary("NOT_EQUAL", _converted(value, np.float32), 0, np.bool_)
    if dtype == np.uint8:
        real = _converted(value, np.float32)
        whole = builtin("FLOOR", [real], real) if value.is_float else _binary("FLOOR_MOD", real, 256)
        codes = builtin("QUANTIZE", [whole], value, dtype=np.int8, scales=(None, _SIGNED))
        return builtin("QUANTIZE", [codes], value, dtype=np.uint8, scales=(_SIGNED, _UNSIGNED))
    return builtin("CAST", [value], value, dtype=dtype)


def _sign(node: Node) -> Value:
    above, below = (_converted(_binary(name, node[0], 0, np.bool_), node[0].dtype) for name in ("GREATER", "LESS"))
    return _binary("SUB", above, below)


def _select(node: Node) -> Results:
    """Its kernel takes no int32, in which arithmetic is exact."""
    if node.output.dtype != np.int32:
        return None
    return _binary("ADD", _binary("MUL", _converted(node[0], np.int32), _binary("SUB", node[1], node[2])), node[2])


def _any(node: Node) -> Value:
    none = builtin("REDUCE_ALL", [builtin("LOGICAL_NOT", [node[0]], node[0]), node[1]], node.output, **node.attrs)
    return builtin("LOGICAL_NOT", [none], none)


def _short_concatenations(node: Node) -> Results:
    parts, axis = node.operands, node.attr("axis")
    if len(parts) <= MOST_JOINED:
        return None

    def joined(group: list[Value]) -> Value:
        shape = node.output.dims
        shape[axis] = sum(part.dim(axis) for part in group)
        options = {**node.attrs, "scales": node.attrs.get("scales", ())[: len(group) + 1]}
        return builtin("CONCATENATION", group, node.output, tuple(shape), **options) if group[1:] else group[0]

    while len(parts) > 1:
        parts = [joined(parts[start : start + MOST_JOINED]) for start in range(0, len(parts), MOST_JOINED)]
    return parts


_REWRITES: dict[str, Callable[[Node], Results]] = {
    "CAST": lambda node: _converted(node[0], node.output.dtype),
    "CONCATENATION": _short_concatenations,
    "REDUCE_ANY": _any,
    "RELU_N1_TO_1": lambda node: _binary("MINIMUM", _binary("MAXIMUM", node[0], -1), 1),
    "SELECT_V2": _select,
    "SIGN": _sign,
}
