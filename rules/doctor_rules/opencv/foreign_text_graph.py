from collections.abc import Iterator

from doctor.formats.graphdef.graph import data_inputs, node_of
from doctor.formats.graphdef.view import GraphView
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "CV006",
    family="tensorflow",
    runtimes=["opencv"],
    fixers=["rewrite-text-graph"],
    messages=["Const input blob for weights not found", "Input layer not found.*weights"],
)
def foreign_text_graph(view: GraphView, target: Target) -> Iterator[Problem]:
    """The text graph does not belong to this binary graph.

    It reads nodes that neither file has, or variables that were never frozen. It was written before freezing, or
    downloaded for another export of the model.

    `fix` writes a new text graph from the binary one.
    """
    for node in view.config.nodes.values() if view.config and "graphdef" in target.formats else ():
        assert view.config
        if node.op in ("Variable", "VariableV2", "VarHandleOp"):
            yield Problem("the text graph was written before freezing: this is still a variable in it", node.name)
        for name in map(node_of, data_inputs(node)):
            if name not in view.config.nodes and name not in view.graph.nodes:
                yield Problem("the text graph reads this node, which is in neither file", name)
