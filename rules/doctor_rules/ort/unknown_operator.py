from collections.abc import Iterator

from doctor.formats.onnx import label
from doctor.formats.onnx_operators import has_definition
from doctor.formats.onnx_view import OnnxView, standard
from doctor.registry import Problem, rule
from doctor.targets import Target
from doctor_rules.repairs import LOWERINGS, has_lowering
from doctor_rules.tables import table_for


@rule(
    "ORT003",
    family="onnx",
    runtimes=["ort"],
    fixers=[LOWERINGS, "write-onnx"],
    messages=["is not a registered function/op", "No Op registered for", r"Tensorflow op \[.*is not supported"],
)
def unknown_operator(view: OnnxView, target: Target) -> Iterator[Problem]:
    """ONNX Runtime does not know this operator.

    It is a plug-in, an operator of a later opset, or a framework's operator that the converter passed through: tf2onnx
    writes the file even when it cannot map one.

    `fix` lowers the ones that it knows. For the others, cut the model with `--input` or `--output`, or pass the library
    with `--custom-op-library`.
    """
    table = table_for(target)
    for node in () if view.hints.custom_op_library else view.nodes:
        name, schema = f"{standard(node.domain)}:{node.op_type}".lstrip(":"), view.schema(node)
        is_later = not schema and view.is_standard(node)
        if is_later or not (name in table["kernels"] or has_definition(schema) or name == "Constant"):
            repairable = has_lowering(node) or (is_later and name in table["kernels"])
            yield Problem(
                f"there is no operator `{name}` at this opset", label(node), table.note, repairable=repairable
            )
