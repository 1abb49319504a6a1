from collections.abc import Iterator

from doctor.formats.onnx import label
from doctor.formats.onnx_operators import training_switch, uses_batch_statistics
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
        drops = (switch := training_switch(node)) and any(view.values(switch) or ())
        if drops or uses_batch_statistics(node):
            yield Problem(
                f"`{node.op_type}` is in training mode",
                label(node),
                severity="warning" if drops and target.runtime == "ort" else None,
            )
