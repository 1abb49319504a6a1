from collections.abc import Iterator

from doctor.formats.onnx import label
from doctor.formats.onnx_view import OnnxView
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "ORT005",
    family="onnx",
    runtimes=["ort"],
    fixers=["repair-types"],
    messages=[r"Type Error: Type 'tensor\(.*is invalid"],
)
def forbidden_type(view: OnnxView, target: Target) -> Iterator[Problem]:
    """The operator's definition forbids this type.

    Examples are bool into CumSum, or int32 as a Reshape target. `onnx.checker` lets these through by default.

    `fix` casts the operand, or raises the opset to one that allows it.
    """
    for node in view.nodes:
        for formal, kind in view.typed_operands(node):
            if kind not in formal.types:
                yield Problem(f"`{node.op_type}` does not take {kind} as `{formal.name}`", label(node))
