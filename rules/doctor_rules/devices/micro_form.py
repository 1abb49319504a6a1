from collections.abc import Iterator

from doctor.formats.tflite import TFLiteSource, port_of
from doctor.registry import Problem, rule
from doctor.runtimes.micro.operators import MOST_JOINED
from doctor.targets import Target

_LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")


@rule(
    "MICRO002",
    family="tflite",
    runtimes=["micro"],
    fixers=["write-tflite"],
    messages=[
        "Hybrid models are not supported",
        "num_inputs <= kMaxInputNum",
        r"Input type: FLOAT32 with filter type ?: INT8",
    ],
)
def micro_form(source: TFLiteSource, target: Target) -> Iterator[Problem]:
    """TFLite Micro's kernel does not take this form of the operator.

    A layer is all in float32 or all in integers: there are no float16 weights, and no 8-bit weights under float
    activations, which is what dynamic-range quantisation writes. CONCATENATION takes at most ten inputs.

    `fix` widens such weights, and joins in groups. `quantize --mode int8` then makes the model small again.
    """
    for operator in source.operators():
        types = [port_of("", tensor).dtype for tensor in operator.inputs]
        if operator.name in _LAYERS and types[:2] == ["float32", "int8"]:
            yield Problem("it has 8-bit weights and a float input", operator.label)
        elif operator.name == "DEQUANTIZE" and types == ["float16"]:
            yield Problem("it has float16 weights", operator.label)
        elif operator.name == "CONCATENATION" and len(types) > MOST_JOINED:
            yield Problem(f"it joins more than {MOST_JOINED} tensors", operator.label)
