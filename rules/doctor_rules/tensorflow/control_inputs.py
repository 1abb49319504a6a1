from collections.abc import Iterator

from doctor.formats.graphdef.view import GraphView
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "TF016",
    family="tensorflow",
    runtimes=["opencv"],
    fixers=["drop-side-effects"],
    messages=[r"nodesMapIt != nodesMap\.end\(\)", "sortByExecutionOrder"],
)
def control_inputs(view: GraphView, target: Target) -> Iterator[Problem]:
    """The graph has control inputs, such as those that run asserts.

    Early OpenCV 4 looks `^name` up as a node's name, and asserts in `sortByExecutionOrder`. No release has a layer for
    Assert.

    `fix` removes asserts, numeric checks and the control inputs that lead to them.
    """
    if "graphdef" not in target.formats:
        return
    for node in view.graph.nodes.values():
        if node.op in ("Assert", "CheckNumerics"):
            yield Problem(f"OpenCV has no `{node.op}`", node.name)
        elif any(name[:1] == "^" for name in node.input):
            is_fatal = target.version < (4, 2)
            effect = ", which fails `nodesMapIt != nodesMap.end()` in `sortByExecutionOrder`" if is_fatal else ""
            yield Problem(f"it has a control input{effect}", node.name, severity="error" if is_fatal else "warning")
