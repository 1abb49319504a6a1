from collections.abc import Iterator

from doctor.formats.graphdef.view import GraphView
from doctor.registry import Problem, rule
from doctor.targets import Target
from doctor_rules.tensorflow import severity_for


@rule(
    "TF005",
    family="tensorflow",
    fixers=["remove-dropout"],
    messages=["Shape in op dropout", "RandomUniform", "You must feed a value.*(keep_prob|dropout|rate)"],
)
def dropout(view: GraphView, target: Target) -> Iterator[Problem]:
    """Dropout is still in the graph.

    It is spelt out as random, compare and scale nodes, often with a placeholder for the rate.

    `fix` bypasses it. Random sampling that is part of the model is left alone.
    """
    for found in view.dropouts:
        yield Problem("this is dropout", found.node, severity=severity_for(target))
