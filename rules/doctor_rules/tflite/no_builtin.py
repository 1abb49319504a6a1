from collections.abc import Iterator

from doctor.formats.graphdef.view import GraphView
from doctor.registry import Problem, rule
from doctor.targets import Target

_NO_BUILTIN = {
    "Erf",
    "Erfc",
    "Sinh",
    "Cosh",
    "Asin",
    "Acos",
    "Asinh",
    "Acosh",
    "Atanh",
    "ExtractImagePatches",
    "TensorArrayV3",
    "CropAndResize",
    "AudioSpectrogram",
    "Mfcc",
    "IRFFT",
    "Angle",
    "MaxPool3D",
    "AvgPool3D",
}


@rule(
    "LITE007",
    family="tensorflow",
    runtimes=["litert"],
    severity="warning",
    fixers=["write-tflite"],
    messages=["neither a custom op nor a flex op", "requires element_shape to be static"],
)
def no_builtin(view: GraphView, target: Target) -> Iterator[Problem]:
    """TFLiteConverter has no builtin for this operator.

    Often it is a common operator in an odd form: channels-first, float64, or of an open shape. The usual advice, to
    allow Select TensorFlow ops, gives a file that LiteRT cannot run.

    `fix` writes it in builtins.
    """
    for node in view.live_with_functions:
        if node.op in _NO_BUILTIN:
            yield Problem(f"TFLite has no builtin for `{node.op}`", node.name)
