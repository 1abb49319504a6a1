"""Makes nodes. Each is simplified, folded and given its shapes as it is made, so rebuilding a graph evaluates it as
far as its constants allow."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import numpy as np

from doctor.registry import import_submodules
from doctor_fixers.onnx.graph import KEEP, SMALL_CONSTANT, Decline, Graph, Node, Value, constant, schema_of
from doctor_fixers.onnx.infer import RANDOM, fold, infer

Results = Value | Sequence[Value] | None
Rewrite = Callable[[Node], Results]

# A larger constant stays a computation, unless the target turns out to need it stored.
_FREELY_FOLDED_BYTES = 16 * 2**20
_origin: ContextVar[str] = ContextVar("origin", default="")
_simplifiers: dict[str, list[Rewrite]] = {}


def simplifier(*ops: str) -> Callable[[Rewrite], Rewrite]:
    """Register an exact rewrite that is applied to every such node, for every target."""

    def register(function: Rewrite) -> Rewrite:
        for name in ops:
            _simplifiers.setdefault(name, []).append(function)
        return function

    return register


@contextmanager
def origin(name: str) -> Iterator[None]:
    token = _origin.set(name)
    try:
        yield
    finally:
        _origin.reset(token)


def as_list(results: Value | Sequence[Value]) -> list[Value]:
    return [results] if isinstance(results, Value) else list(results)


def make(
    name: str,
    operands: Sequence[Any],
    attrs: Mapping[str, Any] | None = None,
    outputs: int | Sequence[Value] = 1,
    tags: frozenset[str] = frozenset(),
    captures: int = 0,
) -> list[Value]:
    """`outputs` is their number, or values to take their types from when ONNX does not define the operator."""
    inputs = _as_values(name, operands)
    attrs = {key: content for key, content in (attrs or {}).items() if content is not None}
    node = Node(name, inputs, attrs, _origin.get(), tags, captures)
    count = outputs if isinstance(outputs, int) else len(outputs)
    hinted = [Value(None, None)] * count if isinstance(outputs, int) else list(outputs)
    if node.bodies:
        from doctor_fixers.onnx.control import make_control

        return make_control(node, hinted)
    node.giving(typed := infer(node, count) or hinted)
    # `infer` cached the signature before the node had outputs.
    vars(node).pop("signature", None)
    if _has_lost_shapes(node):
        from doctor_fixers.onnx.foreign_shapes import give_shapes

        give_shapes(node)
    if KEEP in tags:
        return list(node.outputs)
    # Quantised weights stay small for the runtimes that can read them.
    if schema_of(name) and name != "DequantizeLinear" and (folded := fold(node, typed, _FREELY_FOLDED_BYTES)):
        return folded
    if all(value.is_static and value.dtype is not None and not value.size for value in typed):
        return [constant(np.zeros(value.dims, value.dtype)) for value in typed]
    for simplify in _simplifiers.get(name, ()):
        try:
            if (results := simplify(node)) is not None:
                return as_list(results)
        except Decline:
            continue
    return list(node.outputs)


def _has_lost_shapes(node: Node) -> bool:
    """ONNX infers none for an operator that it does not define, nor for some of its classical ones."""
    if schema_of(node.op):
        return ":" in node.op and node.output.shape is None
    return not all(value.is_static for value in node.outputs)


def remake(node: Node, inputs: Sequence[Any] | None = None, /, **attrs: Any) -> list[Value]:
    """The same node with other inputs or attributes. An attribute set to None is removed."""
    operands = node.inputs if inputs is None else inputs
    return make(node.op, operands, {**node.attrs, **attrs}, node.outputs, node.tags, node.captures)


def _as_values(name: str, operands: Sequence[Any]) -> tuple[Value | None, ...]:
    """A number or array becomes a constant, of the type that the operator ties it to."""
    if all(operand is None or isinstance(operand, Value) for operand in operands):
        return tuple(operands)
    formals = [formal.type_str for formal in schema.inputs] if (schema := schema_of(name)) else []
    kinds = [formals[min(index, len(formals) - 1)] if formals else index for index in range(len(operands))]
    tied = {kind: operand.dtype for kind, operand in zip(kinds, operands, strict=True) if isinstance(operand, Value)}

    def as_value(kind: Any, operand: Any) -> Value | None:
        if operand is None or isinstance(operand, Value):
            return operand
        array = np.asarray(operand)
        return constant(array.astype(tied.get(kind, _untied_type(kind, array)), copy=False))

    return tuple(map(as_value, kinds, operands, strict=False))


def _untied_type(kind: Any, array: np.ndarray) -> Any:
    if kind == "tensor(int64)":
        return np.int64
    return np.float32 if array.dtype == np.float64 else array.dtype


class _Operators:
    """`op.Concat(a, b, axis=1)` makes that node and gives its first output."""

    def __getattr__(self, name: str) -> Callable[..., Value]:
        return lambda *operands, **attrs: make(name, operands, attrs)[0]


op = _Operators()


def inline(
    graph: Graph, arguments: Sequence[Value], rewrite: Rewrite | None = None, only: Container[Node] | None = None
) -> list[Value]:
    """The graph's outputs for these inputs. `rewrite` may replace any node, or `only` some; repeats are merged."""
    new: dict[Value, Value] = dict(zip(graph.inputs, arguments, strict=True))
    made: dict[Any, Sequence[Value]] = {}
    for node in graph.nodes:
        inputs = tuple(value and new.get(value, value) for value in node.inputs)
        current = node if inputs == node.inputs else replace(node, inputs=inputs).giving(node.outputs)
        key = _merging_key(current)
        if key not in made:
            may_rewrite = only is None or node in only
            made[key] = _carry_over(node, current, rewrite if may_rewrite else None)
        for old, value in zip(node.outputs, made[key], strict=False):
            new[old] = value
            if not value.name and value.node:
                value.name = old.name
    return [new.get(value, value) for value in graph.outputs]


def _carry_over(node: Node, current: Node, rewrite: Rewrite | None) -> Sequence[Value]:
    """The results of `current`, which is `node` with its new inputs."""
    with origin(node.origin or _origin.get()):
        if rewrite and (rewritten := rewrite(current)) is not None:
            return as_list(rewritten)
        # New inputs may have other shapes or be constants, so the node is made again.
        return node.outputs if current is node else remake(current)


def _merging_key(node: Node) -> Any:
    """Equal for nodes that are sure to give the same results. Two random draws are not, and bodies are not compared."""
    if node.op in RANDOM or node.bodies:
        return node
    return node.signature, tuple(map(_identity, node.inputs))


def _identity(value: Value | None) -> Any:
    is_small = value is not None and value.const is not None and value.const.size <= SMALL_CONSTANT
    return value.array.tobytes() if value and is_small else value


def rebuild(
    graph: Graph,
    rewrite: Rewrite | None = None,
    inputs: Sequence[Value] | None = None,
    only: Container[Node] | None = None,
) -> Graph:
    """`inputs` may have other shapes, or be constants, which then leave the interface."""
    inputs = graph.inputs if inputs is None else inputs
    outputs = inline(graph, inputs, rewrite, only)
    return replace(graph, inputs=[value for value in inputs if value.const is None], outputs=outputs)


import_submodules("doctor_fixers.onnx.simplify")
