from collections.abc import Iterator

from doctor.formats.graphdef.view import GraphView
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule("TF017", family="tensorflow", severity="warning", fixers=["prune"], messages=["Cannot assign a device"])
def devices(view: GraphView, target: Target) -> Iterator[Problem]:
    """Nodes are placed on a device of the machine that trained the model.

    TensorFlow refuses to run them where there is no such device. Other runtimes ignore the placement.

    `fix` clears it.
    """
    for node in view.live_with_functions:
        if node.device and "cpu" not in node.device.lower():
            yield Problem(f"it is placed on {node.device}", node.name)
