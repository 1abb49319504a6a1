from collections.abc import Iterator

from doctor.formats.tflite import TFLiteSource
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "LITE004",
    family="tflite",
    runtimes=["litert"],
    fixers=["free-batch"],
    messages=["num_input_elements != num_output_elements", "stretch_dim != -1"],
)
def baked_reshape(source: TFLiteSource, target: Target) -> Iterator[Problem]:
    """A RESHAPE has a fixed size in it, so the input cannot be resized.

    The model was converted at one shape.

    Give the batch size that you need with `--input NAME=SHAPE`: `fix` opens the RESHAPE, and checks the batch against
    its rows run one at a time. For other axes, convert the source again at that shape.
    """
    for operator in source.baked_reshapes():
        message = "this RESHAPE takes one size only, although its input is open"
        yield Problem(message, operator.label, severity="warning")
