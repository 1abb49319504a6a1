from collections.abc import Iterator

from doctor.formats.onnx import label
from doctor.formats.onnx_view import OnnxView
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule("CV017", family="onnx", runtimes=["opencv"], predicts_wrong_numbers=True, fixers=["write-onnx"])
def flattening_softmax(view: OnnxView, target: Target) -> Iterator[Problem]:
    """A Softmax from before opset 13 works on all the axes from its own on, and OpenCV 4 on that axis alone.

    The model loads, and gives wrong numbers.

    `fix` flattens the tensor first, so that both readings agree.
    """
    for node in view.nodes if target.is_float_only and view.opsets.get("", 13) < 13 else ():
        if node.op_type in ("Softmax", "LogSoftmax") and node.input:
            axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 1)
            if any(size != 1 for size in (view.port(node.input[0]).shape or ())[axis:][1:]):
                yield Problem(f"`{node.op_type}` on an inner axis gives wrong numbers", label(node))
