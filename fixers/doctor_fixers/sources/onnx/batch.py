"""Frees a batch size that tracing baked into Reshape targets."""

from doctor.proof.candidate import Step
from doctor_fixers.onnx.build import Results, op, rebuild
from doctor_fixers.onnx.graph import Graph, Node


def free_batch(graph: Graph) -> tuple[Graph, Step] | None:
    """Wrong if the model mixes its rows, so the result must be checked against rows run singly."""
    freed = []

    def rewrite(node: Node) -> Results:
        if node.op != "Reshape" or node[1].const is None or node[1].ints[:1] != [1] or not node[0].shape:
            return None
        rest = node[1].ints[1:]
        if None not in node[0].shape or (-1 in rest and node[0].shape[0] is not None):
            return None
        freed.append(node.origin)
        return op.Reshape(node[0], [0 if -1 in rest else -1, *rest])

    graph = rebuild(graph, rewrite)
    return (graph, Step("free-batch", "let Reshape take any batch size", tuple(freed))) if freed else None
