from collections.abc import Iterator

from doctor.formats.graphdef.graph import node_of
from doctor.formats.graphdef.view import GraphView
from doctor.registry import Problem, rule
from doctor.targets import Target
from doctor_rules.tensorflow import severity_for


@rule(
    "TF007",
    family="tensorflow",
    fixers=["restore-inputs"],
    messages=["FIFOQueue", "DecodeJpeg", "IteratorGetNext", "Input layer not found: image_batch", "QueueDequeue"],
)
def input_pipeline(view: GraphView, target: Target) -> Iterator[Problem]:
    """The data comes from a queue, an iterator or a decoder, not from a placeholder.

    tensorpack, Estimator and retrained Inception graphs are frozen like this.

    `fix` puts a placeholder at the first numeric tensor, and says what it cut off. Cut elsewhere with `--input`.
    """
    for name in view.inputs.values():
        if (node := view.graph.nodes[node_of(name)]).op != "Placeholder":
            yield Problem(f"the input is a `{node.op}`, not a placeholder", node.name, severity=severity_for(target))
