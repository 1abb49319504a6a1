"""The fewest lowerings that let the installed ONNX Runtime load a graph. Every search starts from such a graph."""

from pathlib import Path

from doctor.errors import Unrepairable
from doctor.proof.candidate import Step
from doctor.runtimes.session import Session
from doctor.targets import parse_target
from doctor_fixers.engine.onnx_backend import DynamicOnnxBackend
from doctor_fixers.engine.probe import probe
from doctor_fixers.engine.search import Search, Stuck
from doctor_fixers.onnx.graph import SUPPRESS, Graph, Node, schema_of
from doctor_fixers.onnx.suppression import with_standard_operators


class _Evaluator(DynamicOnnxBackend):
    """Suppression stays one node, for each target to lower in its own way."""

    def objection(self, node: Node) -> str | None:
        return None if node.op == SUPPRESS else super().objection(node)

    def write(self, graph: Graph, folder: Path) -> str:
        return super().write(with_standard_operators(graph), folder)


def make_runnable(graph: Graph, session: Session) -> tuple[Graph, list[Step]]:
    backend = _Evaluator(parse_target("ort"), session, max(graph.opsets.get("", 0), 21))
    try:
        for probing in (False, True):
            search = Search(backend, probing)
            settled = search.settle(graph, None)
            if probing or probe(backend, settled, None, [], 0, whole=True).works:
                break
    except Stuck as stuck:
        node = stuck.node
        if schema_of(node.op) or stuck.failure.tried:
            raise Unrepairable("; ".join([str(stuck), *stuck.failure.tried[:1]]), node.origin) from stuck
        advice = "if you have the operator's library, pass it with --custom-op-library"
        raise Unrepairable(
            f"`{node.op}` is no ONNX operator, and has no lowering for {node}", node.origin, advice
        ) from stuck
    return settled, search.steps
