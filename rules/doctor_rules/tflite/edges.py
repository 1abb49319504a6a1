from collections.abc import Iterator

from doctor.formats.tflite import TFLiteSource, port_of, quantization
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "LITE005",
    family="tflite",
    runtimes=["litert"],
    severity="warning",
    fixers=[],
    messages=[
        "Cannot set tensor",
        "Cannot copy to a TensorFlowLite tensor",
        r"\[ ?1 +1 +1 +3\]",
        "None is only supported in the 1st dimension",
    ],
)
def edges(source: TFLiteSource, target: Target) -> Iterator[Problem]:
    """The model is sound, but its input is not fed as it wants.

    A quantised input takes integers: round(value / scale) + zero point. An open dimension shows as 1 until the caller
    resizes it. A byte count that is off by four points to the type, and by three to the channels.

    `explain --model MODEL --data INPUT.npy` says what is off, and prints a working call.
    """
    for name, tensor in source.edges("inputs").items():
        port = port_of(name, tensor)
        if parameters := quantization(tensor):
            yield Problem(
                f"this input is {port.dtype}, with scale {parameters[0]:.6g} and zero point {parameters[1]}", name
            )
        if None in (port.shape or ())[1:]:
            yield Problem("this input has open dimensions, which show as 1 until it is resized", name)
