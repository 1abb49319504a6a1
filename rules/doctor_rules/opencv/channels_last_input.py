from collections.abc import Iterator

from doctor.formats.onnx_view import OnnxView
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "CV008",
    family="onnx",
    runtimes=["opencv"],
    severity="warning",
    fixers=[],
    messages=["Number of input channels should be multiple of"],
)
def channels_last_input(view: OnnxView, target: Target) -> Iterator[Problem]:
    """The blob's layout or number of channels is not the model's.

    `blobFromImage` gives NCHW. If the message quotes a side of the picture, the ONNX input is NHWC; if it quotes 1 or
    4, the picture is grey or has an alpha channel. The TensorFlow importer wants NCHW even for an NHWC graph.

    Transpose the blob, or give the model an NCHW input with `convert --to onnx --inputs-as-nchw NAME`.
    """
    for port in view.inputs:
        if port.shape and len(port.shape) == 4 and port.shape[3] in (1, 3, 4) and (port.shape[1] or 5) > 4:
            yield Problem("this input is NHWC, and blobFromImage gives NCHW", port.name)
