"""An immutable graph of ONNX operators, each in its newest form.

A graph is its inputs and outputs; its nodes are whatever the outputs need. So cutting, pruning and rolling back cost
nothing, and all the targets of a run share one graph.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import onnx

from doctor.ports import Dims, show_shape

NEWEST = onnx.defs.onnx_opset_version()
# Tags. A Cast that is EXACT only ever sees values that its result type holds; nothing simplifies a KEEP node.
EXACT, KEEP = "exact", "keep"
# Our own operators; suppression.py defines them.
SUPPRESS, DETECTION_LAYER = "doctor:Suppress", "doctor:DetectionOutput"


# A constant of at most this many elements is taken for a parameter, such as axes or sizes, and not for weights.
SMALL_CONSTANT = 64
INAPPLICABLE = "it does not apply"


class Decline(Exception):
    """A lowering does not apply to this node."""


class Value:
    """A graph input, a constant, or a node's output. `dtype` is None for what is not known to be a tensor."""

    __slots__ = ("const", "declared", "dtype", "name", "node", "shape", "sizes")
    # Makes numpy leave `array * value` to the operators below.
    __array_ufunc__ = None

    def __init__(self, dtype: Any, shape: Dims | None, name: str = "", declared: onnx.TypeProto | None = None) -> None:
        self.dtype: Any = None if dtype is None else np.dtype(dtype)
        self.shape = shape
        self.name = name
        self.declared = declared
        self.node: Node | None = None
        self.const: np.ndarray | None = None
        # The entries of a shape vector that is only partly known.
        self.sizes: Dims | None = None

    @property
    def is_static(self) -> bool:
        return self.shape is not None and None not in self.shape

    @property
    def dims(self) -> list[int]:
        if self.shape is None or None in self.shape:
            raise Decline("it needs a fixed shape")
        return list(self.shape)  # type: ignore[arg-type]

    def dim(self, axis: int) -> int:
        if self.shape is None or (size := self.shape[axis]) is None:
            raise Decline("it needs a fixed shape")
        return size

    @property
    def rank(self) -> int:
        if self.shape is None:
            raise Decline("it needs a known rank")
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def array(self) -> np.ndarray:
        if self.const is None:
            raise Decline("it needs a constant operand")
        return self.const

    @property
    def ints(self) -> list[int]:
        return [int(item) for item in self.array.ravel()]

    @property
    def is_float(self) -> bool:
        return self.dtype is not None and "float" in self.dtype.name

    def made_by(self, *ops: str) -> Node | None:
        return self.node if self.node and self.node.op in ops and KEEP not in self.node.tags else None

    def __repr__(self) -> str:
        return f"{'constant ' if self.const is not None else ''}{self.dtype or 'value'}{show_shape(self.shape)}"

    def __add__(self, other: Any) -> Value:
        return _apply("Add", self, other)

    def __radd__(self, other: Any) -> Value:
        return _apply("Add", self, other)

    def __sub__(self, other: Any) -> Value:
        return _apply("Sub", self, other)

    def __rsub__(self, other: Any) -> Value:
        return _apply("Sub", other, self)

    def __mul__(self, other: Any) -> Value:
        return _apply("Mul", self, other)

    def __rmul__(self, other: Any) -> Value:
        return _apply("Mul", self, other)

    def __truediv__(self, other: Any) -> Value:
        return _apply("Div", self, other)

    def __rtruediv__(self, other: Any) -> Value:
        return _apply("Div", other, self)

    def __matmul__(self, other: Any) -> Value:
        return _apply("MatMul", self, other)

    def __neg__(self) -> Value:
        return _apply("Mul", self, -1)


def _apply(name: str, *operands: Any) -> Value:
    from doctor_fixers.onnx.build import make

    return make(name, operands)[0]


def constant(content: Any, dtype: Any = None, name: str = "") -> Value:
    array = np.asarray(content, dtype)
    value = Value(array.dtype, array.shape, name)
    value.const = array
    return value


@cache
def schema_of(op: str, opset: int = NEWEST) -> onnx.defs.OpSchema | None:
    domain, _, name = op.rpartition(":")
    try:
        return onnx.defs.get_schema(name, opset, domain)
    except onnx.defs.SchemaError:
        return None


@cache
def defaults_of(op: str, opset: int = NEWEST) -> dict[str, Any]:
    attributes = schema.attributes if (schema := schema_of(op, opset)) else {}
    given = {
        name: onnx.helper.get_attribute_value(a.default_value) for name, a in attributes.items() if a.default_value.type
    }
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in given.items()}


@dataclass(eq=False)
class Node:
    """`op` is `domain:Name` outside the standard domain. `origin` is the node's name in the user's file.

    Subgraphs are closed: the last `captures` inputs are the outer values that they use, and are also the last inputs
    of each subgraph.
    """

    op: str
    inputs: tuple[Value | None, ...]
    attrs: Mapping[str, Any]
    origin: str
    tags: frozenset[str] = frozenset()
    captures: int = 0
    outputs: tuple[Value, ...] = ()

    def __getitem__(self, index: int) -> Value:
        if (value := self.input(index)) is None:
            raise Decline(f"input {index} is missing")
        return value

    def input(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def attr(self, name: str, default: Any = None) -> Any:
        return self.attrs.get(name, defaults_of(self.op).get(name, default))

    @property
    def name(self) -> str:
        return self.op.rpartition(":")[2]

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def operands(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]

    @property
    def variables(self) -> list[Value]:
        """The distinct inputs that are not constant."""
        return list(dict.fromkeys(value for value in self.operands if value.const is None))

    @property
    def bodies(self) -> dict[str, Graph]:
        return {name: attr for name, attr in self.attrs.items() if isinstance(attr, Graph)}

    def giving(self, likes: Iterable[Value]) -> Node:
        """Give the node fresh outputs, typed like these."""
        outputs = []
        for like in likes:
            value = Value(like.dtype, like.shape, like.name, like.declared)
            value.node, value.sizes = self, like.sizes
            outputs.append(value)
        self.outputs = tuple(outputs)
        return self

    @cached_property
    def signature(self) -> tuple[Any, ...]:
        """Nodes with one signature get one verdict from a runtime, and one lowering."""
        operands = tuple(value and (_describe(value, self), self.inputs.index(value)) for value in self.inputs)
        attrs = tuple((name, _hashable(attr)) for name, attr in sorted(self.attrs.items()))
        return self.op, operands, attrs, self.tags, len(self.outputs)

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(repr, self.operands))})"


# Whether a runtime takes these depends on the values of their float constants too.
_VALUE_SENSITIVE = {"Max", "Min", "Pow", "Resize", "Clip", "Pad", "Where", "Range", "OneHot", "NonMaxSuppression"}


def _describe(value: Value, node: Node) -> tuple[Any, ...]:
    """Parameters and positions count by their content; weights only by being constant."""
    content: Any = value.const is not None
    if value.const is not None and value.dtype.kind != "O":
        if value.const.size <= SMALL_CONSTANT and (not value.is_float or node.op in _VALUE_SENSITIVE):
            content = value.const.tobytes()
        elif node.op.startswith(("Gather", "Scatter")) and value is node.input(1):
            content = hash(value.const.tobytes())
    return value.dtype, value.shape, content


def _hashable(attr: Any) -> Any:
    if isinstance(attr, np.ndarray):
        return attr.dtype, attr.shape, attr.tobytes()
    if isinstance(attr, Graph):
        return tuple(node.signature for node in attr.nodes)
    if isinstance(attr, list | tuple):
        return tuple(attr)
    return attr if isinstance(attr, int | float | str) else repr(attr)


@dataclass(frozen=True, eq=False)
class Graph:
    """`names` are the outputs' names. `opsets` and `header` (see header.py) come from the graph's file."""

    inputs: Sequence[Value]
    outputs: Sequence[Value]
    names: Sequence[str] = ()
    opsets: Mapping[str, int] = field(default_factory=dict)
    header: onnx.ModelProto | None = None

    @cached_property
    def nodes(self) -> list[Node]:
        """In an order of execution."""
        order: list[Node] = []
        stop, seen = set(self.inputs), set()
        stack: list[tuple[Node | None, Iterator[Value]]] = [(None, iter(self.outputs))]
        while stack:
            node, pending = stack[-1]
            for value in pending:
                if value.node and value.node not in seen and value not in stop:
                    seen.add(value.node)
                    stack.append((value.node, iter(value.node.operands)))
                    break
            else:
                stack.pop()
                if node:
                    order.append(node)
        return order

    @cached_property
    def users(self) -> dict[Value, list[Node | None]]:
        """The nodes that read each value; None stands for a graph output."""
        users: dict[Value, list[Node | None]] = {value: [None] for value in self.outputs}
        for node in self.nodes:
            for value in node.operands:
                users.setdefault(value, []).append(node)
        return users

    def all_nodes(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for body in node.bodies.values():
                yield from body.all_nodes()

    def giving(self, outputs: Sequence[Value]) -> Graph:
        """The part of the graph that computes these values."""
        return replace(self, outputs=list(outputs), names=())
