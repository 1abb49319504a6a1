from collections.abc import Iterator

from doctor.formats.graphdef.graph import data_inputs, node_of
from doctor.formats.graphdef.view import GraphView
from doctor.registry import Problem, rule
from doctor.targets import Target
from doctor_rules.tensorflow import severity_for


@rule(
    "TF002",
    family="tensorflow",
    fixers=["fix-training-switches", "remove-dead-branches"],
    messages=[
        "You must feed a value.*(learning_phase|is_training|training|phase)",
        "Input layer not found.*(cond|Switch)",
        "Input layer not found",
    ],
)
def training_switch(view: GraphView, target: Target) -> Iterator[Problem]:
    """A switch chooses between training and inference.

    Batch normalisation and dropout keep both branches behind a boolean. It must be fed, or its default may even be
    "training"; and OpenCV gets past a Switch only in the few patterns that it knows.

    `fix` tells the inference side by its structure, keeps it, and removes the switch.
    """
    for name, value in view.settings.items():
        if isinstance(value, bool):
            node = view.graph.nodes[node_of(name)]
            default = view.branches.scalars.get(data_inputs(node)[0]) if node.input else None
            problem = "defaults to training" if default == (not value) else "keeps the training branch in the graph"
            yield Problem(
                f"this switch {problem}",
                node.name,
                f"its value at inference is {value}",
                severity_for(target) if target.version < (4, 2) else "warning",
            )
