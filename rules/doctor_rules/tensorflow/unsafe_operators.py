from collections.abc import Iterator

from doctor.formats.graphdef.view import GraphView
from doctor.registry import Problem, rule
from doctor.targets import Target
from doctor.workers.screen import node_reaches_out


@rule("TF018", family="tensorflow", fixers=[], messages=["can touch files, the network or Python", "PyFunc"])
def unsafe_operators(view: GraphView, target: Target) -> Iterator[Problem]:
    """The outputs depend on an operator that can touch files, the network or Python.

    model-doctor never runs such an operator, and no target has it.

    Cut the graph after it with `--input`.
    """
    for node in view.live_with_functions:
        if node_reaches_out(node):
            yield Problem(f"`{node.op}` can touch files, the network or Python", node.name)
