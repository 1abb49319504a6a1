from collections.abc import Iterator

from doctor.formats.graphdef.training import UPDATES
from doctor.formats.graphdef.view import GraphView
from doctor.registry import Problem, rule
from doctor.targets import Target
from doctor_rules.tensorflow import severity_for


@rule(
    "TF010",
    family="tensorflow",
    fixers=["drop-side-effects"],
    messages=["incompatible with expected (float_ref|resource)"],
)
def frozen_updates(view: GraphView, target: Target) -> Iterator[Problem]:
    """Moving-average updates still write to variables that became constants.

    TensorFlow refuses to import such a graph. Swapping AssignSub for Sub makes it load, but can change the results.

    `fix` removes the updates.
    """
    for node in view.graph.nodes.values():
        if (
            node.op in (*UPDATES, "Assign", "RefSwitch")
            and node.input
            and (source := view.graph.producer(node.input[0])) is not None
            and source.op == "Const"
        ):
            yield Problem("it updates a variable that is now a constant", node.name, severity=severity_for(target))
