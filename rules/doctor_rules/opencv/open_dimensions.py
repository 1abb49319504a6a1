from collections.abc import Iterator

from doctor.formats.onnx import label
from doctor.formats.onnx_view import OnnxView
from doctor.registry import Problem, rule
from doctor.results import Severity
from doctor.targets import Target


@rule(
    "CV002",
    family="onnx",
    runtimes=["opencv"],
    fixers=["pin-shapes"],
    messages=[
        "dynamic 'zero' shapes are not supported",
        "!isDynamicShape",
        "but got 0",
        r"total\(os\[i\]\) > 0",
        "Inconsistent shape for ConcatLayer",
    ],
)
def open_dimensions(view: OnnxView, target: Target) -> Iterator[Problem]:
    """OpenCV 4 works out sizes when it loads the model, and this input's are open.

    It reads an open dimension as zero or one, so sizes that the graph computes from it are refused or wrong.

    `fix` fixes the input's shape and folds the size computations. Choose the shape with `--input NAME=1x3x640x640`.
    """
    # An open batch is taken as 1. From 4.7 on the other sizes are guessed too, which is sometimes harmless.
    if target.is_float_only and any(None in (port.shape or ())[1:] for port in view.inputs):
        for node in view.nodes:
            if node.op_type == "Shape" and node.input and None in (view.port(node.input[0]).shape or (None,)):
                severity: Severity = "error" if target.version < (4, 7) else "warning"
                yield Problem("it reads a size that is open when the model is loaded", label(node), severity=severity)
