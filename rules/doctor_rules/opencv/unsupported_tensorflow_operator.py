from collections.abc import Iterator

from doctor.formats.graphdef.view import GraphView
from doctor.registry import Problem, rule
from doctor.targets import Target
from doctor_rules.tables import table_for

# The importer takes some uses of these as part of a pattern that it knows.
_IN_PATTERNS = {
    "Shape",
    "Pack",
    "Switch",
    "Merge",
    "Rsqrt",
    "Sqrt",
    "Prod",
    "Cast",
    "Fill",
    "Neg",
    "Abs",
    "Exp",
    "Minimum",
    "Floor",
    "RandomUniform",
    "GreaterEqual",
    "Square",
    "PlaceholderWithDefault",
}


@rule(
    "CV004",
    family="tensorflow",
    runtimes=["opencv"],
    fixers=["fold-constants", "convert-to-onnx"],
    messages=["Can't create layer", "Unknown layer type"],
)
def unsupported_tensorflow_operator(view: GraphView, target: Target) -> Iterator[Problem]:
    """This OpenCV's TensorFlow importer has no layer for the operator.

    The importer knows a few dozen operators, and each release adds some. The error may show only at the first forward
    pass, and names only the first one.

    `fix` folds what is constant and uses older twins; if that is not enough, it goes through ONNX.
    """
    if "graphdef" in target.formats:
        table = table_for(target)
        known = set(table["tensorflow"].split())
        for node in view.live:
            if node.op not in known:
                yield Problem(
                    f"no layer for `{node.op}`", node.name, table.note, "warning" if node.op in _IN_PATTERNS else None
                )
