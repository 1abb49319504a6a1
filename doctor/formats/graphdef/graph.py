"""Names, edges, types and constants of a GraphDef."""

import math
from collections.abc import Container, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from doctor import limits
from doctor.formats.tensorflow_protos import DTYPES, AttrValue
from doctor.ports import Dims

if TYPE_CHECKING:
    import numpy as np

NodeDef = Any
VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
PASS_THROUGH = ("Identity", "StopGradient", "PreventGradient", "Snapshot", "CheckNumerics", "Print")
_VALUE_FIELDS = {
    "float32": "float_val",
    "float64": "double_val",
    "int64": "int64_val",
    "bool": "bool_val",
    "str": "string_val",
}
_STORED_AS = {"quint8": "uint8", "qint8": "int8", "qint32": "int32", "str": "object"}
_BOOLEAN = (
    "Less",
    "LessEqual",
    "Greater",
    "GreaterEqual",
    "Equal",
    "NotEqual",
    "All",
    "Any",
    "LogicalAnd",
    "LogicalOr",
    "LogicalNot",
)


def node_of(reference: str) -> str:
    return reference.lstrip("^").partition(":")[0]


def tensor(reference: str) -> str:
    """`x` and `x:0` are one tensor."""
    return reference if ":" in reference else f"{reference}:0"


def port_of(reference: str) -> int:
    return int(port) if (port := reference.rpartition(":")[2]).isdigit() and ":" in reference else 0


def data_inputs(node: NodeDef) -> list[str]:
    return [tensor(name) for name in node.input if not name.startswith("^")]


def attr(node: NodeDef, name: str) -> Any:
    """Reading a missing key of `node.attr` would add it."""
    return node.attr[name] if name in node.attr else AttrValue()


def dims_of(shape: Any) -> Dims | None:
    return None if shape.unknown_rank else tuple(dim.size if dim.size > 0 else None for dim in shape.dim)


def const_array(node: NodeDef) -> np.ndarray | None:
    import numpy as np

    proto = attr(node, "value").tensor
    name, shape = DTYPES.get(proto.dtype, ""), [dim.size for dim in proto.tensor_shape.dim]
    try:
        dtype = np.dtype(_STORED_AS.get(name, name))
        if proto.tensor_content:
            return np.frombuffer(proto.tensor_content, dtype).reshape(shape)
        if name == "float16" or math.prod(shape) * dtype.itemsize > limits.MAX_FOLDED_BYTES:
            return None
        values = np.array(getattr(proto, _VALUE_FIELDS.get(name, "int_val")) or [0], dtype)[: math.prod(shape)]
        # A short list is filled up with its last value.
        return np.concatenate([values, np.repeat(values[-1:], math.prod(shape) - len(values))]).reshape(shape)
    except TypeError, ValueError:
        return None


def called_functions(node: NodeDef) -> list[str]:
    return [node.op, *(f.name for value in node.attr.values() for f in (value.func, *value.list.func) if f.name)]


def stored(graph: GraphIndex, name: str) -> np.ndarray | None:
    """The constant that a tensor carries, even into a loop."""
    for node in reversed(graph.upstream([name], control=False)):
        if node.op not in ("Identity", "Enter"):
            return const_array(node) if node.op == "Const" else None
    return None


class GraphIndex:
    def __init__(self, proto: Any) -> None:
        self.proto = proto
        self.nodes: dict[str, NodeDef] = {node.name: node for node in proto.node}
        self.functions: dict[str, Any] = {function.signature.name: function for function in proto.library.function}

    def producer(self, reference: str) -> NodeDef | None:
        return self.nodes.get(node_of(reference))

    @cached_property
    def readers(self) -> dict[str, list[NodeDef]]:
        """By node name, along data edges."""
        readers: dict[str, list[NodeDef]] = {}
        for node in self.nodes.values():
            for name in data_inputs(node):
                readers.setdefault(node_of(name), []).append(node)
        return readers

    def upstream(self, references: Iterable[str], cuts: Container[str] = (), control: bool = True) -> list[NodeDef]:
        """The nodes that these tensors need, each after its inputs. A loop's back edge is followed last."""
        order: list[NodeDef] = []
        seen: set[str] = set()
        roots = list(references)
        stack: list[tuple[NodeDef | None, Iterator[str]]] = [(None, iter(roots))]
        while stack:
            node, pending = stack[-1]
            for name in pending:
                source = self.nodes.get(node_of(name))
                if source is None or source.name in seen or (not control if name[0] == "^" else tensor(name) in cuts):
                    continue
                if node is not None and source.op == "NextIteration":
                    roots.append(name)
                    continue
                seen.add(source.name)
                stack.append((source, iter(source.input)))
                break
            else:
                stack.pop()
                if node is not None:
                    order.append(node)
        return order

    def functions_of(self, nodes: Iterable[NodeDef]) -> dict[str, Any]:
        """The functions that these nodes call, at any depth."""
        found: dict[str, Any] = {}
        pending = list(nodes) if self.functions else []
        while pending:
            for name in called_functions(pending.pop()):
                if name in self.functions and name not in found:
                    found[name] = self.functions[name]
                    pending += found[name].node_def
        return found

    def dtype(self, reference: str) -> str | None:
        if (node := self.producer(reference)) is None:
            return None
        if node.op in _BOOLEAN:
            return "bool"
        for key in ("output_types", "component_types", "Tout"):
            if port_of(reference) < len(types := attr(node, key).list.type):
                return DTYPES.get(types[port_of(reference)])
        if node.op in ("ArgMax", "ArgMin"):
            return DTYPES.get(attr(node, "output_type").type, "int64")
        if node.op.startswith("Decode") and not node.attr.keys() & {"dtype", "out_type"}:
            return ("float32", "int32")[port_of(reference) > 0] if node.op == "DecodeWav" else "uint8"
        keys = ("DstT", "out_type", "dtype", "Tparams", *(() if node.op.startswith("Resize") else ("T",)))
        return next((DTYPES.get(node.attr[key].type) for key in keys if key in node.attr), "float32")

    def shape(self, reference: str) -> Dims | None:
        if (node := self.producer(reference)) is None:
            return None
        # Old graphs write an unknown shape as a scalar's.
        if "shape" in node.attr and (node.attr["shape"].shape.dim or self.proto.versions.producer > 21):
            return dims_of(node.attr["shape"].shape)
        source = self.producer(node.input[0]) if node.input else None
        if (
            node.op.startswith("QueueDequeue")
            and source is not None
            and port_of(reference) < len(rows := attr(source, "shapes").list.shape)
        ):
            row = dims_of(rows[port_of(reference)])
            return (
                (None, *row)
                if row is not None and node.op.startswith(("QueueDequeueMany", "QueueDequeueUpTo"))
                else row
            )
        if node.op == "Identity" and source is not None and source.op != "Identity":
            return self.shape(node.input[0])
        for key in ("output_shapes", "_output_shapes"):
            if port_of(reference) < len(shapes := attr(node, key).list.shape):
                return dims_of(shapes[port_of(reference)])
        return None
