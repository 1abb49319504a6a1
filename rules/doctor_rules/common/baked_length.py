from collections.abc import Iterator

from doctor.formats.onnx import label
from doctor.formats.onnx_view import OnnxView
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule("ONNX012", family="onnx", severity="warning", fixers=[])
def baked_length(view: OnnxView, target: Target) -> Iterator[Problem]:
    """An input's length is open, but a Reshape has the example's length in it.

    Tracing stored the number where the code computed it, so the model fails at any other length.

    Pad or cut the input to that length, and give it with `--input NAME=SHAPE`. Or export again with the size read from
    the tensor, as `dynamo=True` does in PyTorch.
    """
    if not any(None in (port.shape or ())[1:] for port in view.inputs):
        return
    for node in view.nodes:
        if node.op_type != "Reshape" or len(node.input) < 2:
            continue
        sizes, shape = view.values(node.input[1]), view.port(node.input[0]).shape or ()
        # Where nothing is known of a shape, inference has only lost it.
        if sizes and min(sizes) > 0 and None in shape[1:] and any(shape):
            yield Problem(f"this Reshape only gives the shape {list(sizes)}", label(node))
