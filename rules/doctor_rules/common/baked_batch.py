from collections.abc import Iterator

from doctor.formats.onnx import label
from doctor.formats.onnx_view import OnnxView
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "ONNX004",
    family="onnx",
    severity="warning",
    fixers=["free-batch"],
    messages=["cannot be reshaped to the requested shape"],
)
def baked_batch(view: OnnxView, target: Target) -> Iterator[Problem]:
    """The input's batch size is open, but a Reshape has the example's size in it.

    Tracing stored the size, and the input was only relabelled, so the model fails at any other batch size. An empty
    tensor, such as no detections, gives the same message.

    Give the size that you need with `--input NAME=SHAPE`: `fix` opens the Reshape and checks the batch against its
    rows run one at a time.
    """
    asked = any(shape and shape[0] > 1 for shape in view.hints.inputs.values())
    for node in view.nodes if any(port.shape and port.shape[0] is None for port in view.inputs) else ():
        if node.op_type == "Reshape" and len(node.input) > 1 and (view.port(node.input[0]).shape or (1,))[0] is None:
            sizes = view.values(node.input[1])
            if sizes and len(sizes) > 1 and sizes[0] == 1 and min(sizes) > 0:
                yield Problem("this Reshape only takes a batch of 1", label(node), severity="error" if asked else None)
