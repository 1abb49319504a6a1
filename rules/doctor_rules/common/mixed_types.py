from collections.abc import Iterator

from doctor.formats.onnx import label
from doctor.formats.onnx_view import OnnxView
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "ONNX002",
    family="onnx",
    runtimes=["opencv", "ort"],
    fixers=["repair-types"],
    messages=["bound to different types", "Type Error"],
)
def mixed_types(view: OnnxView, target: Target) -> Iterator[Problem]:
    """One node gets operands of different types.

    The exporter dropped a promotion that the framework did silently, so a float64 constant or an int32 size meets
    another type. ONNX Runtime and OpenCV 5 refuse that; OpenCV 4 often converts.

    `fix` retypes the constant or inserts a Cast.
    """
    for node in view.nodes:
        bound: dict[str, str] = {}
        for formal, kind in view.typed_operands(node) if len(node.input) > 1 else ():
            if bound.setdefault(formal.type_str, kind) != kind and not formal.type_str.startswith("tensor("):
                message = f"`{node.op_type}` gets both {bound[formal.type_str]} and {kind}"
                yield Problem(message, label(node), severity="warning" if target.is_float_only else None)
