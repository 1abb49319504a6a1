from collections.abc import Iterator

from doctor.formats.graphdef.graph import VARIABLES
from doctor.formats.graphdef.view import GraphView
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "TF011",
    family="tensorflow",
    fixers=[],
    messages=[
        "Unknown layer type RandomStandardNormal",
        "Input layer not found.*ReadVariableOp",
        "uninitialized value",
    ],
)
def unfrozen_variables(view: GraphView, target: Target) -> Iterator[Problem]:
    """The graph has variables, and their values are not in the file.

    It was written without freezing, or some variables escaped.

    Pass the checkpoint or the SavedModel, which `fix` freezes.
    """
    for node in view.live if view.is_frozen else ():
        if node.op in VARIABLES or (node.op == "Placeholder" and view.graph.dtype(node.name) == "resource"):
            yield Problem("this variable's value is not in the file", node.name)
