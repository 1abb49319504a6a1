from collections.abc import Iterator

from doctor.formats.onnx import label
from doctor.formats.onnx_view import OnnxView
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "ONNX003",
    family="onnx",
    fixers=["inference-mode"],
    messages=["training.mode", "different (results|outputs?) (on )?(each|every) (run|time)"],
)
def training_mode(view: OnnxView, target: Target) -> Iterator[Problem]:
    """The model was exported in training mode.

    Dropout is live, or batch normalisation uses the statistics of the batch, so results change with each run and each
    batch. ONNX Runtime's optimiser removes such a dropout by chance; OpenCV refuses both.

    `fix` switches these nodes to inference.
    """
    for node in view.nodes:
        drops = node.op_type == "Dropout" and len(node.input) > 2 and any(view.values(node.input[2]) or ())
        if drops or any(attribute.name == "training_mode" and attribute.i for attribute in node.attribute):
            yield Problem(
                f"`{node.op_type}` is in training mode",
                label(node),
                severity="warning" if drops and target.runtime == "ort" else None,
            )
