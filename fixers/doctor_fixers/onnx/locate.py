"""Finds the node at fault when every node works alone and the whole model does not: a fusion, or a wrong shape."""

import bisect
import itertools

from doctor.errors import RuntimeFailure
from doctor.trial import Outcome
from doctor_fixers.onnx.graph import Graph, Node
from doctor_fixers.onnx.probe import Known, evaluate, probe
from doctor_fixers.onnx.search import Failure, Search, Stuck


def prefix(graph: Graph, count: int) -> Graph:
    """The first nodes, giving only what the rest reads. Exposing more could switch off the fusion at fault."""
    early = graph.nodes[:count]
    inside = set(early)
    read = [v for node in early for v in node.outputs if any(user not in inside for user in graph.users.get(v, ()))]
    return graph.giving([value for value in read if value.dtype is not None])


def repair_in_context(search: Search, graph: Graph, feeds: list[Known], tolerance: float) -> Graph | None:
    """Lower the first node at which the model goes wrong. None if it goes wrong nowhere; Stuck if nothing helps."""

    def verdict(piece: Graph, like: Graph, known: Known) -> Outcome:
        values = evaluate(search.backend.session, like, known, like.outputs)
        expected = [value.const if value.const is not None else values[value] for value in like.outputs]
        return probe(search.backend, piece, known, expected, tolerance, whole=True) if expected else Outcome("works")

    def verdict_at(count: int, known: Known) -> Outcome:
        return verdict(piece := prefix(graph, count), piece, known)

    total = len(graph.nodes)
    if not total or (known := next((k for k in feeds if not verdict_at(total, k).works), None)) is None:
        return None
    count = bisect.bisect_left(range(1, total), True, key=lambda count: not verdict_at(count, known).works) + 1
    broken, suspect = prefix(graph, count), graph.nodes[count - 1]
    tried = []
    for node in _neighbourhood(suspect):
        for lowering in search.options(node, in_context=True):
            plans, applied = dict(search.plans), dict(search.applied)
            search.plans[node.signature] = lowering
            try:
                if verdict(search.settle(broken, known), broken, known).works:
                    return search.settle(graph, known)
                tried.append(lowering.id)
            except (Stuck, RuntimeFailure):
                pass
            search.plans, search.applied = plans, applied
    raise Stuck(suspect, Failure(verdict_at(count, known), tuple(dict.fromkeys(tried))))


def _neighbourhood(node: Node) -> list[Node]:
    """The node that shows a fault is often innocent, so the two layers before it are suspects too."""
    parents = [value.node for value in node.variables if value.node]
    grandparents = [value.node for parent in parents for value in parent.variables if value.node]
    return list({other.signature: other for other in itertools.chain([node], parents, grandparents)}.values())[:6]
