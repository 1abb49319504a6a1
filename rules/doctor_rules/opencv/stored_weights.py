from collections.abc import Iterator

from doctor.formats.onnx import is_in_another_file
from doctor.formats.onnx_view import OnnxView
from doctor.registry import Problem, rule
from doctor.targets import Target
from doctor_rules.tables import table_for


@rule(
    "CV012",
    family="onnx",
    runtimes=["opencv"],
    fixers=["write-onnx"],
    messages=["Unsupported data type: FLOAT16"],
)
def stored_weights(view: OnnxView, target: Target) -> Iterator[Problem]:
    """This OpenCV cannot read weights that are stored like this.

    OpenCV 4 does not read external data, and fails later with a misleading shape assertion. It also refuses constants
    of some types, such as bool.

    `fix` writes one file with float32 weights.
    """
    refused = table_for(target)["refused_weights"].split()
    for name, tensor in view.tensors.items():
        if is_in_another_file(tensor) and target.is_float_only:
            yield Problem("these weights are in an external file", name)
        elif (dtype := view.port(name).dtype) in refused:
            yield Problem(f"this constant is {dtype}", name)
