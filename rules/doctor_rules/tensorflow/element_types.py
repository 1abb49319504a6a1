from collections.abc import Iterator

from doctor.formats.graphdef.view import GraphView
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "TF019",
    family="tensorflow",
    fixers=["convert-to-onnx"],
    messages=["Tensor's data type is not supported"],
)
def element_types(view: GraphView, target: Target) -> Iterator[Problem]:
    """An input has a type that the runtime does not compute in.

    OpenCV's TensorFlow importer computes in float32, and no target takes strings.

    `fix` inserts casts, and says in the manifest what to feed. Cut a string input off with `--input`.
    """
    for port in view.input_ports:
        if port.dtype == "str":
            yield Problem("this input is a string", port.name, repairable=False)
        elif port.dtype != "float32" and "graphdef" in target.formats:
            yield Problem(f"this input is {port.dtype}, and OpenCV computes in float32", port.name, severity="warning")
