"""Finds the node at fault when every node works alone and the whole model does not: a fusion, or a wrong shape."""

import copy
import itertools
import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from doctor.errors import RuntimeFailure
from doctor.proof.trial import Outcome
from doctor_fixers.engine.probe import Known, evaluate, probe
from doctor_fixers.engine.search import Failure, Search, Stuck
from doctor_fixers.onnx.build import rebuild
from doctor_fixers.onnx.graph import Decline, Graph, Node, Value

# A fusion spans a few nodes, so a stretch starts this far before the first node that is in doubt.
_MARGIN = 24
_MOST_TRACED_ELEMENTS = 2**27


def stretch(graph: Graph, start: int, stop: int) -> Graph:
    """These nodes, giving only what the rest reads. Exposing more could switch off the fusion at fault."""
    nodes = graph.nodes[start:stop]
    inside = set(nodes)
    read = [v for node in nodes for v in node.outputs if any(user not in inside for user in graph.users.get(v, ()))]
    piece = graph.giving([value for value in read if value.dtype is not None])
    return (
        replace(piece, inputs=list({v: None for node in nodes for v in node.variables if v.node not in inside}))
        if start
        else piece
    )


class _Locator:
    def __init__(self, search: Search, graph: Graph, known: Known, tolerance: float) -> None:
        self.search, self.graph, self.known, self.tolerance = search, graph, known, tolerance

    def standalone(self, piece: Graph) -> tuple[Graph, Known, list[np.ndarray]]:
        """The stretch on inputs of its own, with their values and the right outputs."""
        values = evaluate(self.search.backend.session, self.graph, self.known, piece.outputs)
        inputs = [Value(value.dtype, value.shape, f"x{index}") for index, value in enumerate(piece.inputs)]
        fed = {new: values[old] for new, old in zip(inputs, piece.inputs, strict=True)}
        return (
            rebuild(piece, inputs=inputs),
            fed,
            [value.const if value.const is not None else values[value] for value in piece.outputs],
        )

    def verdict(self, piece: Graph, fed: Known, expected: list[np.ndarray]) -> Outcome:
        return (
            probe(self.search.backend, piece, fed, expected, self.tolerance, whole=True)
            if expected
            else Outcome("works")
        )

    def fails(self, start: int, stop: int) -> bool:
        self.search.check_deadline()
        return not self.verdict(*self.standalone(stretch(self.graph, start, stop))).works

    def first_failing_stretch(self) -> tuple[int, int]:
        """Short stretches are cheap, but can miss a fault that needs all that comes before."""
        inner = [value for node in self.graph.nodes for value in node.outputs]
        if (
            all(v.is_static and v.dtype is not None for v in inner)
            and sum(v.size for v in inner) < _MOST_TRACED_ELEMENTS
        ):
            self.known = evaluate(self.search.backend.session, self.graph, self.known, inner)
            start, stop = self._bisect(_MARGIN)
            if self.fails(start, stop):
                return start, stop
        return self._bisect(len(self.graph.nodes))

    def _bisect(self, margin: int) -> tuple[int, int]:
        sound, start, broken = 0, 0, len(self.graph.nodes)
        while broken - sound > 1:
            middle = (sound + broken) // 2
            if self.fails(max(0, sound - margin), middle):
                start, broken = max(0, sound - margin), middle
            else:
                sound = middle
        shorter = max(0, sound - margin)
        return shorter if shorter == start or self.fails(shorter, broken) else start, broken


def _failing_input(search: Search, graph: Graph, feeds: Sequence[Known], tolerance: float) -> _Locator | None:
    locators = (_Locator(search, graph, known, tolerance) for known in feeds if graph.nodes)
    return next((locator for locator in locators if locator.fails(0, len(graph.nodes))), None)


def first_failing_node(search: Search, graph: Graph, feeds: Sequence[Known], tolerance: float) -> Node | None:
    locator = _failing_input(search, graph, feeds, tolerance)
    return graph.nodes[locator.first_failing_stretch()[1] - 1] if locator else None


def repair_in_context(search: Search, graph: Graph, feeds: list[Known], tolerance: float) -> Graph | None:
    """Lower the first node at which the model goes wrong. None if it goes wrong nowhere; Stuck if nothing helps."""
    if not (locator := _failing_input(search, graph, feeds, tolerance)):
        return None
    start, stop = locator.first_failing_stretch()
    broken, fed, expected = locator.standalone(stretch(graph, start, stop))
    suspect, tried = graph.nodes[stop - 1], []
    logging.getLogger("doctor").debug(
        "it goes wrong at %s, after %s", suspect, [str(node) for node in _neighbourhood(suspect)[1:]]
    )
    for node in _neighbourhood(suspect):
        for lowering in search.options(node, in_context=True):
            plans, applied = dict(search.plans), copy.deepcopy(search.applied)
            search.plans[node.signature] = lowering
            try:
                lowering.apply(node)
                tried.append(lowering.id)
                if locator.verdict(search.settle(broken, fed), fed, expected).works:
                    search.applied = applied
                    return search.settle(graph, locator.known)
            except Decline, Stuck, RuntimeFailure:
                pass
            search.plans, search.applied = plans, applied
    raise Stuck(suspect, Failure(locator.verdict(broken, fed, expected), tuple(dict.fromkeys(tried))))


def _neighbourhood(node: Node) -> list[Node]:
    """The node that shows a fault is often innocent, so the two layers before it are suspects too."""
    parents = [value.node for value in node.variables if value.node]
    grandparents = [value.node for parent in parents for value in parent.variables if value.node]
    return list({other.signature: other for other in itertools.chain([node], parents, grandparents)}.values())[:6]
