"""Which branches are dead once some scalars are known."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from doctor.formats.graphdef.graph import GraphIndex, NodeDef, attr, const_array, data_inputs, node_of, tensor

SWITCHES = ("Switch", "RefSwitch")
MERGES = ("Merge", "RefMerge")
SCALAR_OPS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Identity", "Squeeze", "Cast", "Enter", "PlaceholderWithDefault", "All"), lambda x, *_: x),
    "LogicalNot": operator.not_,
    "LogicalAnd": lambda a, b: bool(a and b),
    "LogicalOr": lambda a, b: bool(a or b),
    "Less": operator.lt,
    "Greater": operator.gt,
    "Equal": operator.eq,
    "Add": operator.add,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    **dict.fromkeys(("RealDiv", "Div"), lambda a, b: a / b if b and isinstance(a, float) else None),
}


@dataclass
class Branches:
    """`forwards` maps a decided Switch or Merge to the tensor that it passes on; `scalars` is by tensor."""

    dead: set[str] = field(default_factory=set)
    forwards: dict[str, str] = field(default_factory=dict)
    scalars: dict[str, Any] = field(default_factory=dict)


def decide(order: list[NodeDef], known: Mapping[str, Any], fed: Mapping[str, Any] | set[str]) -> Branches:
    """`order` is from `GraphIndex.upstream`. The tensors in `fed` are inputs, whatever produces them in the graph."""
    result = Branches(scalars=dict(known))
    dead_ports: set[str] = set()
    for node in order:
        inputs = data_inputs(node)
        live = [name for name in inputs if node_of(name) not in result.dead and name not in dead_ports]
        if node.op in MERGES:
            if not live:
                result.dead.add(node.name)
            elif len(live) == 1 < len(inputs):
                result.forwards[node.name] = live[0]
        elif len(live) < len(inputs) or any(name[1:] in result.dead for name in node.input if name[0] == "^"):
            result.dead.add(node.name)
        elif node.op in SWITCHES and len(inputs) == 2 and (taken := result.scalars.get(inputs[1])) is not None:
            result.forwards[node.name] = inputs[0]
            dead_ports.add(f"{node.name}:{int(not taken)}")
        if tensor(node.name) not in fed and tensor(node.name) not in known:
            _evaluate(node, inputs, result)
    return result


def _evaluate(node: NodeDef, inputs: list[str], result: Branches) -> None:
    value = None
    if node.name in result.forwards:
        value = result.scalars[f"{node.name}:1"] = result.scalars.get(result.forwards[node.name])
    elif node.op == "Const" and not attr(node, "value").tensor.tensor_shape.dim:
        proto = attr(node, "value").tensor
        value = next(iter([*proto.bool_val, *proto.float_val, *proto.double_val, *proto.int_val]), None)
        if value is None and (array := const_array(node)) is not None and array.dtype != object:
            value = array.item()
    elif node.op in SCALAR_OPS and inputs and None not in (operands := list(map(result.scalars.get, inputs))):
        try:
            value = SCALAR_OPS[node.op](*operands)
        except TypeError:
            return
        if node.op == "Cast" and isinstance(value, float) and not value.is_integer():
            return
    result.scalars[tensor(node.name)] = value


def live_nodes(graph: GraphIndex, outputs: list[str], cuts: set[str], branches: Branches) -> list[NodeDef]:
    """What the outputs need along data edges, with the decided branches taken."""
    seen: dict[str, NodeDef] = {}
    pending = list(outputs)
    while pending:
        name = pending.pop()
        if name not in cuts and (node := graph.producer(name)) is not None and node.name not in seen:
            seen[node.name] = node
            pending += [branches.forwards[node.name]] if node.name in branches.forwards else data_inputs(node)
    return list(seen.values())
