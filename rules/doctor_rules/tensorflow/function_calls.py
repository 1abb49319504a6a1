from collections.abc import Iterator

from doctor.formats.graphdef.view import GraphView
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "TF006",
    family="tensorflow",
    runtimes=["opencv"],
    fixers=["inline-functions"],
    messages=["PartitionedCall", "(layer|type).*PartitionedCall"],
)
def function_calls(view: GraphView, target: Target) -> Iterator[Problem]:
    """The network is inside a function.

    TensorFlow 2 keeps it in the graph's library, behind a call that OpenCV cannot follow.

    `fix` inlines the calls.
    """
    for node in view.live if "graphdef" in target.formats else ():
        if node.op.endswith("PartitionedCall"):
            yield Problem(
                "the network is behind this call", node.name, severity="error" if view.is_frozen else "warning"
            )
