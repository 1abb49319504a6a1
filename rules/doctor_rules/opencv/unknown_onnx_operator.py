from collections.abc import Iterator

from doctor.formats.onnx import label
from doctor.formats.onnx_view import OnnxView
from doctor.registry import Problem, rule
from doctor.targets import Target
from doctor_rules.repairs import LOWERINGS, has_lowering
from doctor_rules.tables import table_for


@rule("CV013", family="onnx", runtimes=["opencv"], fixers=[LOWERINGS], messages=["Can't create layer"])
def unknown_onnx_operator(view: OnnxView, target: Target) -> Iterator[Problem]:
    """OpenCV has no layer of this name.

    The operator is from another domain, was withdrawn from ONNX, or was left in by a converter.

    `fix` lowers the ones that it knows: ONNX Runtime's fused and quantised operators, the ai.onnx.ml ones, and common
    TensorFlow operators.
    """
    table = table_for(target)
    for node in view.nodes:
        if node.op_type in table["no_layer"].split():
            # A standard operator without a lowering may still be computed ahead of time.
            repairable = has_lowering(node) or (None if view.is_standard(node) else False)
            yield Problem(f"no layer for `{node.op_type}`", label(node), table.note, repairable=repairable)
        elif (
            not view.schema(node) and node.op_type not in table["onnx"] and not node.domain.startswith("com.microsoft")
        ):
            message = f"`{node.op_type}` is no standard operator"
            yield Problem(message, label(node), severity="warning", repairable=has_lowering(node))
