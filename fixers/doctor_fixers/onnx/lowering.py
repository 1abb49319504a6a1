"""A lowering rewrites one node in other operators. The search tries them in order on what a target fails."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache

from doctor.registry import import_submodules
from doctor_fixers.onnx.build import Rewrite, as_list
from doctor_fixers.onnx.graph import INAPPLICABLE, Decline, Node, Value

ANY = "*"


class Stage(IntEnum):
    """Exact lowerings come before those that give something up; within a stage, the order in the file counts."""

    RESHAPE = 0
    SPECIFIC = 1
    GENERIC = 2
    LIMITING = 3
    # These hide a node from the runtime's optimiser, so they only help one that works alone.
    CONTEXT = 4


@dataclass(frozen=True)
class Lowering:
    id: str
    summary: str
    rewrite: Rewrite
    ops: tuple[str, ...] = ()
    stage: Stage = Stage.SPECIFIC
    limit: Callable[[Node], str | None] | str | None = None

    def apply(self, node: Node) -> list[Value]:
        try:
            results = self.rewrite(node)
        except (ValueError, IndexError, KeyError, TypeError, ZeroDivisionError) as error:
            # A branch that is never taken may hold a node whose shapes make no sense.
            raise Decline(f"the node is malformed: {error}") from error
        values = [] if results is None else as_list(results)
        if len(values) < len(node.outputs):
            raise Decline(INAPPLICABLE)
        return values[: len(node.outputs)]

    def gives_up(self, node: Node) -> str | None:
        return self.limit(node) if callable(self.limit) else self.limit


_lowerings: list[Lowering] = []


def lowering(
    *ops: str, stage: Stage = Stage.SPECIFIC, limit: Callable[[Node], str | None] | str | None = None
) -> Callable[[Rewrite], Rewrite]:
    """Register a lowering for these operators, named without their domain.

    It returns the node's new outputs, or None (or raises Decline) where it does not apply. The first line of its
    docstring is what the user is told; `limit` says what it gives up.
    """

    def register(rewrite: Rewrite) -> Rewrite:
        summary = (rewrite.__doc__ or "").strip().partition("\n")[0].rstrip(".")
        _lowerings.append(Lowering(rewrite.__name__.replace("_", "-"), summary, rewrite, ops, stage, limit))
        return rewrite

    return register


@cache
def all_lowerings() -> list[Lowering]:
    import_submodules("doctor_fixers.onnx.lowerings")
    return _lowerings


def lowerings_for(node: Node) -> list[Lowering]:
    fitting = [entry for entry in all_lowerings() if node.name in entry.ops or ANY in entry.ops]
    return sorted(fitting, key=lambda entry: entry.stage)
