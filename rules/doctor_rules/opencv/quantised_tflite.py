from collections.abc import Iterator

from ai_edge_litert.schema_py_generated import TensorType

from doctor.formats.tflite import Operator, TFLiteSource
from doctor.registry import Problem, rule
from doctor.targets import Target

_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")


@rule(
    "CV022",
    family="tflite",
    runtimes=["opencv"],
    fixers=["read-tflite"],
    messages=["Parse tensor with type", "int8layers.*Unknown operation type", "with type GemmInt8", "Lookup table for"],
)
def quantised_tflite(source: TFLiteSource, target: Target) -> Iterator[Problem]:
    """OpenCV's TFLite importer does not take this kind of quantisation.

    It knows a few operators in full int8. It refuses the older uint8 weights, and int8 weights with float activations.

    `fix` converts the model to ONNX, and repairs that.
    """
    if "tflite" in target.formats:
        for operator in source.operators():
            if form := _refused_form(operator, target):
                yield Problem(f"`{operator.name}` {form} is refused", operator.label)


def _refused_form(operator: Operator, target: Target) -> str | None:
    types = tuple(tensor.type for tensor in operator.inputs[:2])
    if operator.name in _WEIGHTED and types[1:] == (TensorType.UINT8,):
        return "with uint8 weights"
    if operator.name == "CONV_2D" and types == (TensorType.FLOAT32, TensorType.INT8):
        return "with int8 weights and a float input"
    lacking = ("MUL", "FULLY_CONNECTED") if target.version >= (5,) else ("MUL",)
    return "in int8" if operator.name in lacking and types == (TensorType.INT8,) * 2 else None
