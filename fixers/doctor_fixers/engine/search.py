"""Asks the target about each kind of node in a graph, and lowers the kinds that it fails."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from doctor.errors import RuntimeFailure
from doctor.proof.candidate import Step
from doctor.proof.trial import Outcome
from doctor_fixers.engine.backend import Backend
from doctor_fixers.engine.delicate import COMPARISONS, DELICATE, EDGE_TOLERANCE, edge_feeds
from doctor_fixers.engine.probe import Known, evaluate, isolate, probe
from doctor_fixers.onnx.build import Results, origin, rebuild, remake
from doctor_fixers.onnx.graph import INAPPLICABLE, Decline, Graph, Node, Value
from doctor_fixers.onnx.lowering import Lowering, Stage, lowerings_for

log = logging.getLogger("doctor")
BODIES_REPAIRED = "bodies repaired"
# How deep lowerings may need other lowerings, and how often a graph is gone through for new kinds of node.
_MOST_DEPTH, _MOST_ROUNDS = 14, 40
# Errors add up along a model, so one node gets a fraction of what the whole may have, and a lowering a few times that.
_NODE_TOLERANCE = 1e-4
_PIECE_SLACK = 10
# A few steps of float32.
STRICT_TOLERANCE = 3e-6
# The lowerings that fail only as a whole and are bisected, and the repairs that each of those may get.
_MOST_BISECTED, _MOST_MENDS = 2, 4
# A node that is off by less is kept if nothing is better: the trial of the whole model decides.
_CLOSE_ENOUGH = 0.02
# Each feed of edge values costs two loads.
_MOST_MADE_UP = 4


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


@dataclass(frozen=True)
class _Case:
    """One node alone: the values that it is given, if they are known, and those that it should give."""

    inputs: Known | None
    expected: list[Any]


class Search:
    """`plans` holds, for each signature seen: None to keep such nodes, their lowering, or why neither works.

    Without `probing`, only the nodes that the backend cannot write are lowered, and no runtime is asked.
    """

    def __init__(self, backend: Backend, probing: bool, check_deadline: Callable[[], None] = lambda: None) -> None:
        self.backend = backend
        self.probing = probing
        self.tolerance = _NODE_TOLERANCE
        self.close_enough = _CLOSE_ENOUGH
        # Whether to keep a node that no lowering gets onto the device, if the CPU would run it.
        self.allows_cpu = False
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

    def settle(self, graph: Graph, known: Known | None, edges: Sequence[Known] = ()) -> Graph:
        """The graph with only nodes that work alone. `known` has its inputs' values; without, probes only load.

        Of the forms that work on those, each node gets the one that is right on most of the `edges`.
        """
        for _ in range(_MOST_ROUNDS):
            # Lowering these changes what is known about the nodes after them, so they go first.
            for nodes in ([node for node in graph.nodes if _hides_facts(node)], graph.nodes):
                self._plan_all(graph, nodes, known, edges)
                if any(isinstance(self.plans.get(node.signature), Lowering) for node in nodes):
                    graph = self._lower(graph)
                    break
                for node in nodes:
                    if isinstance(plan := self.plans[node.signature], Failure) and not self._may_stay(plan):
                        raise Stuck(node, plan)
            else:
                return graph
        restless = next(node for node in graph.nodes if self.plans.get(node.signature, True))
        raise Stuck(restless, Failure(Outcome("refused", "its lowerings do not come to an end")))

    def _may_stay(self, failure: Failure) -> bool:
        return self.allows_cpu and not self._open and bool(failure.outcome.on_cpu)

    def failing(self, graph: Graph, known: Known) -> Iterator[tuple[Node, Outcome]]:
        """The nodes that the runtime itself fails alone."""
        nodes = list({node.signature: node for node in reversed(graph.nodes)}.values())[::-1]
        known = evaluate(self.backend.session, graph, known, [v for n in nodes for v in (*n.variables, *n.outputs)])
        for node in nodes:
            piece = isolate(node)[0]
            case = _case(node, piece, known)
            if (
                not self.backend.objection(node)
                and not (outcome := probe(self.backend, piece, case.inputs, case.expected, EDGE_TOLERANCE)).works
            ):
                yield node, outcome

    def _plan_all(self, graph: Graph, nodes: list[Node], known: Known | None, edges: Sequence[Known]) -> None:
        fresh: dict[Any, Node] = {}
        for node in nodes:
            if node.signature not in self.plans:
                fresh.setdefault(node.signature, node)
        if self.probing and known is not None:
            wanted = [value for node in fresh.values() for value in (*node.variables, *node.outputs)]
            known = evaluate(self.backend.session, graph, known, wanted)
            edges = list(self._evaluated(graph, edges, wanted))
        for signature, node in fresh.items():
            if signature in self._open or len(self._open) > _MOST_DEPTH:
                raise Stuck(node, Failure(Outcome("refused", "its lowerings lead back to it")))
            if signature not in self.plans:
                self.check_deadline()
                self._open.append(signature)
                try:
                    self.plans[signature] = self._plan(node, known if self.probing else None, edges)
                finally:
                    self._open.pop()
            if self._open and isinstance(plan := self.plans[signature], Failure) and node.output.is_static:
                raise Stuck(node, plan)

    def _evaluated(self, graph: Graph, edges: Sequence[Known], wanted: list[Value]) -> Iterator[Known]:
        for edge in edges:
            with contextlib.suppress(RuntimeFailure):
                yield evaluate(self.backend.session, graph, edge, wanted)

    def _plan(self, node: Node, known: Known | None, edges: Sequence[Known]) -> Plan:
        piece, alone = isolate(node)
        case = _case(node, piece, known)
        if reason := self.backend.objection(node):
            outcome = Outcome("refused", reason)
        elif not self.probing or self._melts_away(node):
            return None
        else:
            outcome = probe(self.backend, piece, case.inputs, case.expected, self.tolerance)
        edge_cases = self._edge_cases(node, piece, case, edges)
        # The forms that work on typical values, each with the number of edge cases that it misses.
        working: list[tuple[int, Lowering | None]] = []
        if outcome.works:
            working.append((self._misses(piece, edge_cases), None))
            if not working[0][0]:
                return None
        log.debug("%s%s %s: %s", "  " * len(self._open), node, dict(node.attrs) if not node.bodies else "", outcome)
        near: list[tuple[float, Lowering | None]] = [(error, None) for error in outcome.errors.values()]
        tried, incoherent = [], []
        inside: Stuck | None = None
        for lowering in self.options(node):
            # Once a form works, only one that knows the operator is likely to do better on its edges.
            if working and lowering.stage == Stage.RESHAPE:
                continue
            self._limiting[node.signature] = []
            try:
                with origin(node.origin):
                    rewritten = replace(piece, outputs=lowering.apply(alone))
                    lowered = self.settle(rewritten, case.inputs, [each.inputs for each in edge_cases if each.inputs])
            except Decline as reason:
                if node.name in lowering.ops and str(reason) != INAPPLICABLE:
                    tried.append(f"{lowering.id}: {reason}")
                continue
            except (Stuck, RuntimeFailure) as reason:
                tried.append(f"{lowering.id}, which needs {reason}")
                inside = inside or (reason if node.bodies and isinstance(reason, Stuck) else None)
                continue
            if not self.probing:
                return lowering
            result = probe(self.backend, lowered, case.inputs, case.expected, _PIECE_SLACK * self.tolerance)
            if result.works:
                working.append((self._misses(lowered, edge_cases), lowering))
                if not working[-1][0]:
                    return self._shortcut(node, piece, alone, case, edge_cases) or lowering
                continue
            tried.append(f"{lowering.id}: {result}")
            near += [(error, lowering) for error in result.errors.values()]
            incoherent.append((lowering, lowered))
        if working:
            return min(working, key=lambda entry: entry[0])[1]
        error, best = min(near, key=lambda entry: entry[0], default=(1.0, None))
        if error < self.close_enough:
            return best
        for lowering, lowered in incoherent[:_MOST_BISECTED]:
            if self._mends(lowered, case.inputs, case.expected):
                return lowering
        return Failure(outcome, tuple(tried), inside)

    def _shortcut(self, node: Node, piece: Graph, alone: Node, case: _Case, edges: list[_Case]) -> Lowering | None:
        """An exact lowering whose own nodes needed a limit has gained nothing, if that limit alone mends the node."""
        needed = self._limiting[node.signature].copy()
        for lowering in (option for option in self.options(node) if option in needed):
            with contextlib.suppress(Decline, Stuck, RuntimeFailure), origin(node.origin):
                lowered = self.settle(replace(piece, outputs=lowering.apply(alone)), case.inputs)
                outcome = probe(self.backend, lowered, case.inputs, case.expected, _PIECE_SLACK * self.tolerance)
                if outcome.works and not self._misses(lowered, edges):
                    return lowering
        return None

    def _edge_cases(self, node: Node, piece: Graph, typical: _Case, edges: Sequence[Known]) -> list[_Case]:
        """What the edge inputs bring the node; and for a delicate one, made-up edge values in the same shapes."""
        if not typical.inputs:
            return []
        cases = [case for edge in edges if (case := _case(node, piece, edge)).inputs]
        arrays = typical.inputs.items()
        is_delicate = node.op in (DELICATE if len(self._open) == 1 else COMPARISONS)
        if is_delicate and all(array.dtype.kind in "bif" for _, array in arrays):
            made_up = edge_feeds({value: (array.shape, array.dtype) for value, array in arrays}, _MOST_MADE_UP)
            for known in self._evaluated(piece, made_up, list(piece.outputs)):
                cases.append(_Case(known, [known[value] for value in piece.outputs]))
        return cases

    def _misses(self, piece: Graph, cases: Sequence[_Case]) -> int:
        outcomes = (probe(self.backend, piece, c.inputs, c.expected, EDGE_TOLERANCE, is_edge=True) for c in cases)
        return sum(not outcome.works for outcome in outcomes)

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
        """Ranks that the runtime lacks exist only between reshapes, which merge once both neighbours are lowered."""
        ranks = range(self.backend.least_rank, self.backend.most_rank + 1)
        return node.op == "Reshape" and any(v.is_static and v.rank not in ranks for v in (node[0], node.output))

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


def _case(node: Node, piece: Graph, known: Known | None) -> _Case:
    if known is None or not all(value in known for value in (*node.variables, *node.outputs)):
        return _Case(None, [])
    inputs = {new: known[old] for new, old in zip(piece.inputs, node.variables, strict=True)}
    return _Case(inputs, [known[value] for value in node.outputs])
