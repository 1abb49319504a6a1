"""A lowering rewrites one node in other operators. The search tries them in order on what a target fails."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np

from doctor.errors import internal
from doctor.formats.onnx_operators import has_definition
from doctor.registry import import_submodules
from doctor_fixers.onnx.build import Rewrite, as_list
from doctor_fixers.onnx.choices import unknown_choice
from doctor_fixers.onnx.domains import ANY_DOMAIN, Domains, qualified
from doctor_fixers.onnx.graph import INAPPLICABLE, Decline, Node, Value, defaults_of, schema_of
from doctor_fixers.onnx.infer import fault_of_node

ANY = "*"
# A sentence for the user, or a function that gives it for the nodes that it is true of.
Remark = Callable[[Node], str | None] | str | None
# TensorFlow's notes (`_class`), and the attributes in which it repeats the types of a node's operands and results.
_REDUNDANT = re.compile(r"_.*|T|T[a-z_]+|dtype|out_type")


class Stage(IntEnum):
    """From the least change to a graph to the most. Within a stage, the order in the file counts."""

    RESHAPE = 0
    SPECIFIC = 1
    GENERIC = 2
    LAST_RESORT = 3
    # These hide a node from the runtime's optimiser, so they only help one that works alone.
    CONTEXT = 4


class _WatchedAttributes(Mapping[str, Any]):
    """Notes which attributes a lowering reads. One that it hands on to a new node is read too."""

    def __init__(self, attrs: Mapping[str, Any]) -> None:
        self._attrs = attrs
        self.unread = set(attrs)

    def __getitem__(self, name: str) -> Any:
        self.unread.discard(name)
        return self._attrs[name]

    def __contains__(self, name: object) -> bool:
        return name in self._attrs

    def __iter__(self) -> Iterator[str]:
        return iter(self._attrs)

    def __len__(self) -> int:
        return len(self._attrs)


@dataclass(frozen=True)
class Lowering:
    """`operators` are `Node.op` values. The function `lowering` explains the other fields."""

    id: str
    summary: str
    rewrite: Rewrite
    operators: frozenset[str] = frozenset()
    stage: Stage = Stage.SPECIFIC
    limit: Remark = None
    cost: Remark = None
    ignores: Sequence[str] = ()

    @property
    def ops(self) -> set[str]:
        """The operators' names, without their domains."""
        return {operator.rpartition(":")[2] for operator in self.operators}

    def is_for(self, node: Node) -> bool:
        return not self.operators.isdisjoint((node.op, f"{ANY_DOMAIN}:{node.name}", f"{ANY_DOMAIN}:{ANY}"))

    def apply(self, node: Node) -> list[Value]:
        if reason := unknown_choice(node):
            raise Decline(reason)
        attrs = _WatchedAttributes(node.attrs)
        try:
            results = self.rewrite(replace(node, attrs=attrs))
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            # A branch that is never taken may hold a node whose shapes make no sense.
            fault = fault_of_node(node)
            raise Decline(f"the node is malformed: {fault}" if fault else internal(error)) from error
        values = [] if results is None else as_list(results)
        if len(values) < len(node.outputs):
            raise Decline(INAPPLICABLE)
        for name in sorted(attrs.unread):
            if not self._may_leave_unread(node, name):
                raise Decline(f"it does not know the attribute `{name}`")
        return values[: len(node.outputs)]

    def _may_leave_unread(self, node: Node, name: str) -> bool:
        if name in self.ignores or _REDUNDANT.fullmatch(name):
            return True
        defaults = defaults_of(node.op)
        return name in defaults and np.array_equal(node.attrs[name], defaults[name])

    def is_exact(self, node: Node) -> bool:
        return not _said_of(node, self.limit)

    def gives_up(self, node: Node) -> str | None:
        return "; ".join(filter(None, (_said_of(node, self.limit), _said_of(node, self.cost)))) or None


def _said_of(node: Node, remark: Remark) -> str | None:
    return remark(node) if callable(remark) else remark


_lowerings: list[Lowering] = []


def lowering(
    *ops: str,
    domain: Domains | str | None = None,
    stage: Stage = Stage.SPECIFIC,
    limit: Remark = None,
    cost: Remark = None,
    ignores: Sequence[str] = (),
) -> Callable[[Rewrite], Rewrite]:
    """Register a lowering. It returns the node's new outputs, or None (or raises Decline) where it does not apply.

    The first line of its docstring is what the user is told.

    ops: `Name`, or `domain:Name`.
    domain: that of the bare names. Without it, a name that ONNX defines means ONNX's operator, and any other name is
        matched in every domain.
    limit: where its results differ from the node's. Such a lowering is tried after all the exact ones.
    cost: what else the user should know, such as a larger file. It does not change the order.
    ignores: attributes that it need not read. It declines a node with any other that it has not read.
    """
    domains = (domain,) if isinstance(domain, str) else domain
    operators = frozenset(operator for name in ops for operator in qualified(name, domains))

    def register(rewrite: Rewrite) -> Rewrite:
        id = rewrite.__name__.replace("_", "-")
        summary = (rewrite.__doc__ or "").strip().partition("\n")[0].rstrip(".")
        _lowerings.append(Lowering(id, summary, rewrite, operators, stage, limit, cost, ignores))
        return rewrite

    return register


@cache
def all_lowerings() -> list[Lowering]:
    import_submodules("doctor_fixers.onnx.lowerings")
    return _lowerings


def lowerings_for(node: Node) -> list[Lowering]:
    """In the order to try them: the exact ones, and then those with a limit."""
    fitting = [entry for entry in all_lowerings() if entry.is_for(node)]
    return sorted(fitting, key=lambda entry: (entry.stage == Stage.CONTEXT, not entry.is_exact(node), entry.stage))


def has_lowering(op: str) -> bool:
    """Whether this operator can be written in others: by a lowering that names it, or by ONNX's definition of it."""
    names = (op, f"{ANY_DOMAIN}:{op.rpartition(':')[2]}")
    return has_definition(schema_of(op)) or any(not entry.operators.isdisjoint(names) for entry in all_lowerings())
