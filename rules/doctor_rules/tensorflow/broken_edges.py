from collections.abc import Iterator

from doctor.formats.graphdef.graph import data_inputs, node_of
from doctor.formats.graphdef.view import GraphView
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "TF015",
    family="tensorflow",
    fixers=["rewrite-text-graph"],
    messages=["Input layer not found", "Input node with name"],
)
def broken_edges(view: GraphView, target: Target) -> Iterator[Problem]:
    """A node reads one that is not in the graph, or that comes after it.

    Nodes were deleted by hand or by an optimising script. OpenCV takes a text graph's nodes in the order of the file.

    `fix` sorts the graph. A lost node cannot be repaired: export the model again.
    """
    for node in view.reached:
        for name in data_inputs(node):
            if view.graph.producer(name) is None:
                yield Problem(f"it reads `{node_of(name)}`, which is not in the graph", node.name, repairable=False)
    if view.config and "graphdef" in target.formats:
        pending = set(view.config.nodes)
        for node in view.config.nodes.values():
            pending.discard(node.name)
            if any(
                node_of(name) in pending and view.config.nodes[node_of(name)].op != "Const"
                for name in data_inputs(node)
            ):
                yield Problem("in the text graph, it stands before a node that it reads", node.name, severity="warning")
