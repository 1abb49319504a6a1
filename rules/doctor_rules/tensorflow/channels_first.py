from collections.abc import Iterator

from doctor.formats.graphdef.graph import attr
from doctor.formats.graphdef.view import GraphView
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "TF008",
    family="tensorflow",
    severity="warning",
    fixers=["run-channels-last"],
    messages=["only supports? (the )?NHWC"],
)
def channels_first(view: GraphView, target: Target) -> Iterator[Problem]:
    """The graph is channels-first, which TensorFlow cannot run on most CPUs.

    It was trained on a GPU with `data_format="NCHW"`, as tensorpack models often are.

    `fix` runs those layers channels-last between transposes, which then cancel.
    """
    for node in view.live_with_functions:
        if attr(node, "data_format").s == b"NCHW":
            yield Problem("this layer is NCHW", node.name)
