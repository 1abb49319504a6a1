from collections.abc import Iterator

import onnx

from doctor.formats.onnx import is_in_another_file
from doctor.formats.onnx_view import OnnxView
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "CV012",
    family="onnx",
    runtimes=["opencv"],
    fixers=["write-onnx", "widen-half-precision"],
    messages=["Unsupported data type: FLOAT16"],
)
def stored_weights(view: OnnxView, target: Target) -> Iterator[Problem]:
    """This OpenCV cannot read weights that are stored like this.

    OpenCV 4 does not read external data, and fails later with a misleading shape assertion. Before 4.8 it does not read
    float16 either.

    `fix` writes one file with float32 weights.
    """
    for name, tensor in view.tensors.items() if target.is_float_only else ():
        if is_in_another_file(tensor):
            yield Problem("these weights are in an external file", name)
        elif tensor.data_type == onnx.TensorProto.FLOAT16 and target.version < (4, 8):
            yield Problem("these weights are float16", name)
