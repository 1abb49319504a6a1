"""Asks the target about each kind of node in a graph, and lowers the kinds that it fails."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from doctor.errors import RuntimeFailure
from doctor.proof.candidate import Step
from doctor.proof.trial import Outcome
from doctor_fixers.engine.backend import Backend
from doctor_fixers.engine.probe import Known, evaluate, isolate, probe
from doctor_fixers.onnx.build import Results, origin, rebuild, remake
from doctor_fixers.onnx.graph import INAPPLICABLE, Decline, Graph, Node
from doctor_fixers.onnx.lowering import Lowering, Stage, lowerings_for

log = logging.getLogger("doctor")
BODIES_REPAIRED = "bodies repaired"
_MOST_DEPTH = 14
_MOST_ROUNDS = 40
# Errors add up along a model, so one node gets a fraction of what the whole may have.
_NODE_TOLERANCE = 1e-4
_PIECE_SLACK = 10
STRICT_TOLERANCE = 3e-6
_MOST_MENDS = 4
_CLOSE_ENOUGH = 0.02


@dataclass(frozen=True)
class Failure:
    outcome: Outcome
    tried: tuple[str, ...] = ()
    # For control flow: what fails inside it once it is unrolled.
    inside: Stuck | None = None


class Stuck(Exception):
    """The target fails this node, and every lowering of it."""

    def __init__(self, node: Node, failure: Failure) -> None:
        if failure.inside:
            node, failure = failure.inside.node, failure.inside.failure
        super().__init__(f"{node}: {failure.outcome}")
        self.node: Node = node
        self.failure: Failure = failure


Plan = Lowering | Failure | None


class Search:
    """`plans` holds, for each signature seen: None to keep such nodes, their lowering, or why neither works.

    Without `probing`, only the nodes that the backend cannot write are lowered, and no runtime is asked.
    """

    def __init__(self, backend: Backend, probing: bool, check_deadline: Callable[[], None] = lambda: None) -> None:
        self.backend = backend
        self.probing = probing
        self.tolerance = _NODE_TOLERANCE
        self.close_enough = _CLOSE_ENOUGH
        self.plans: dict[Any, Plan] = {}
        self.applied: dict[tuple[str, str, str | None], dict[str, None]] = {}
        self.check_deadline = check_deadline
        self._open: list[Any] = []
        self._inner: Search | None = None
        # For each node that is being planned: the lowerings with a limit that its current option has needed.
        self._limiting: dict[Any, list[Lowering]] = {}

    @property
    def steps(self) -> list[Step]:
        own = [Step(id, summary, tuple(nodes), limit) for (id, summary, limit), nodes in self.applied.items()]
        return own + (self._inner.steps if self._inner else [])

    def settle(self, graph: Graph, known: Known | None) -> Graph:
        """The graph with only nodes that work alone. `known` has its inputs' values; without, probes only load."""
        for _ in range(_MOST_ROUNDS):
            # Lowering these changes what is known about the nodes after them, so they go first.
            for nodes in ([node for node in graph.nodes if _hides_facts(node)], graph.nodes):
                self._plan_all(graph, nodes, known)
                if any(isinstance(self.plans.get(node.signature), Lowering) for node in nodes):
                    graph = self._lower(graph)
                    break
                for node in nodes:
                    if isinstance(plan := self.plans[node.signature], Failure):
                        raise Stuck(node, plan)
            else:
                return graph
        restless = next(node for node in graph.nodes if self.plans.get(node.signature, True))
        raise Stuck(restless, Failure(Outcome("refused", "its lowerings do not come to an end")))

    def failing(self, graph: Graph, known: Known) -> Iterator[tuple[Node, Outcome]]:
        """The nodes that the runtime itself fails alone."""
        nodes = list({node.signature: node for node in reversed(graph.nodes)}.values())[::-1]
        known = evaluate(self.backend.session, graph, known, [v for n in nodes for v in (*n.variables, *n.outputs)])
        for node in nodes:
            piece, _, inputs, expected = _alone(node, known)
            if (
                not self.backend.objection(node)
                and not (outcome := probe(self.backend, piece, inputs, expected, 1e-3)).works
            ):
                yield node, outcome

    def _plan_all(self, graph: Graph, nodes: list[Node], known: Known | None) -> None:
        fresh: dict[Any, Node] = {}
        for node in nodes:
            if node.signature not in self.plans:
                fresh.setdefault(node.signature, node)
        if self.probing and known is not None:
            wanted = [value for node in fresh.values() for value in (*node.variables, *node.outputs)]
            known = evaluate(self.backend.session, graph, known, wanted)
        for signature, node in fresh.items():
            if signature in self._open or len(self._open) > _MOST_DEPTH:
                raise Stuck(node, Failure(Outcome("refused", "its lowerings lead back to it")))
            if signature not in self.plans:
                self.check_deadline()
                self._open.append(signature)
                try:
                    self.plans[signature] = self._plan(node, known if self.probing else None)
                finally:
                    self._open.pop()
            if self._open and isinstance(plan := self.plans[signature], Failure) and node.output.is_static:
                raise Stuck(node, plan)

    def _plan(self, node: Node, known: Known | None) -> Plan:
        piece, alone, inputs, expected = _alone(node, known)
        if reason := self.backend.objection(node):
            outcome = Outcome("refused", reason)
        elif (
            not self.probing
            or self._melts_away(node)
            or (outcome := probe(self.backend, piece, inputs, expected, self.tolerance)).works
        ):
            return None
        log.debug("%s%s %s: %s", "  " * len(self._open), node, dict(node.attrs) if not node.bodies else "", outcome)
        # What is only a little off may do: the trial of the whole model decides.
        near: list[tuple[float, Lowering | None]] = [(error, None) for error in outcome.errors.values()]
        tried, incoherent = [], []
        inside: Stuck | None = None
        for lowering in self.options(node):
            self._limiting[node.signature] = []
            try:
                with origin(node.origin):
                    lowered = self.settle(replace(piece, outputs=lowering.apply(alone)), inputs)
            except Decline as reason:
                tried += (
                    [f"{lowering.id}: {reason}"] if node.name in lowering.ops and str(reason) != INAPPLICABLE else []
                )
                continue
            except (Stuck, RuntimeFailure) as reason:
                tried.append(f"{lowering.id}, which needs {reason}")
                inside = inside or (reason if node.bodies and isinstance(reason, Stuck) else None)
                continue
            if not self.probing:
                return lowering
            if (result := probe(self.backend, lowered, inputs, expected, _PIECE_SLACK * self.tolerance)).works:
                return self._shortcut(node, known) or lowering
            tried.append(f"{lowering.id}: {result}")
            near += [(error, lowering) for error in result.errors.values()]
            incoherent.append((lowering, lowered))
        error, best = min(near, key=lambda entry: entry[0], default=(1.0, None))
        if error < self.close_enough:
            return best
        mended = next(
            (lowering for lowering, lowered in incoherent[:2] if self._mends(lowered, inputs, expected)), None
        )
        return mended or Failure(outcome, tuple(tried), inside)

    def _shortcut(self, node: Node, known: Known | None) -> Lowering | None:
        """An exact lowering whose own nodes needed a limit has gained nothing, if that limit alone mends the node."""
        piece, alone, inputs, expected = _alone(node, known)
        needed = self._limiting[node.signature].copy()
        for lowering in (option for option in self.options(node) if option in needed):
            with contextlib.suppress(Decline, Stuck, RuntimeFailure), origin(node.origin):
                lowered = self.settle(replace(piece, outputs=lowering.apply(alone)), inputs)
                if probe(self.backend, lowered, inputs, expected, _PIECE_SLACK * self.tolerance).works:
                    return lowering
        return None

    def _mends(self, piece: Graph, inputs: Known | None, expected: list[Any]) -> bool:
        """Whether a lowering whose nodes work alone can be made to work as a whole."""
        from doctor_fixers.engine.locate import repair_in_context

        with contextlib.suppress(Stuck, RuntimeFailure):
            for _ in range(_MOST_MENDS):
                if inputs is None or not (
                    mended := repair_in_context(self, piece, [inputs], _PIECE_SLACK * self.tolerance)
                ):
                    break
                if probe(self.backend, piece := mended, inputs, expected, _PIECE_SLACK * self.tolerance).works:
                    return True
        return False

    def _melts_away(self, node: Node) -> bool:
        """For OpenCV 4, vectors only exist between reshapes, which merge once both neighbours are lowered."""
        ends = (node.input(0), node.output)
        return (
            self.backend.least_rank > 0
            and node.op == "Reshape"
            and any(v and v.is_static and v.rank < self.backend.least_rank for v in ends)
        )

    def options(self, node: Node, in_context: bool = False) -> list[Lowering]:
        options = [entry for entry in lowerings_for(node) if in_context or entry.stage != Stage.CONTEXT]
        if node.bodies and self.backend.control_flow != "unroll":
            keep = Lowering("repair-bodies", "Keep control flow, and repair the nodes inside it", self._settle_bodies)
            options.insert(0 if self.backend.control_flow == "keep" else len(options), keep)
        return options

    def _settle_bodies(self, node: Node) -> Results:
        self._inner = self._inner or Search(
            self.backend, self.probing and self.backend.is_fully_dynamic, self.check_deadline
        )
        try:
            bodies = {name: self._inner.settle(body, None) for name, body in node.bodies.items()}
        except Stuck as reason:
            raise Decline(str(reason)) from reason
        if BODIES_REPAIRED in node.tags and bodies == node.bodies:
            return None
        return remake(replace(node, tags=node.tags | {BODIES_REPAIRED}), **bodies)

    def _lower(self, graph: Graph) -> Graph:
        def rewrite(node: Node) -> Results:
            if not isinstance(plan := self.plans.get(node.signature), Lowering):
                return None
            try:
                results = plan.apply(node)
            except Decline as reason:
                if len(node.tags) > _MOST_DEPTH:
                    raise Stuck(node, Failure(Outcome("refused", f"{plan.id} does not apply: {reason}"))) from reason
                # Its weights set it apart from the node that was probed, so it needs a plan of its own.
                return remake(replace(node, tags=node.tags | {f"unlike {len(node.tags)}"}))
            if not self._open:
                self.applied.setdefault((plan.id, plan.summary, plan.gives_up(node)), {})[node.origin] = None
            elif not plan.is_exact(node):
                self._limiting[self._open[-1]].append(plan)
            return results

        for _ in range(_MOST_DEPTH):
            self.check_deadline()
            graph = rebuild(graph, rewrite)
            if not any(isinstance(self.plans.get(node.signature), Lowering) for node in graph.nodes):
                break
        return graph


def _hides_facts(node: Node) -> bool:
    loses_shape = not node.output.is_static and all(value.is_static for value in node.operands)
    return bool(node.bodies) or ":" in node.op or not node.variables or loses_shape


def _alone(node: Node, known: Known | None) -> tuple[Graph, Node, Known | None, list[Any]]:
    piece, alone = isolate(node)
    if known is None or not all(value in known for value in (*node.variables, *node.outputs)):
        return piece, alone, None, []
    inputs = {new: known[old] for new, old in zip(piece.inputs, node.variables, strict=True)}
    return piece, alone, inputs, [known[value] for value in node.outputs]
