from collections.abc import Iterator

from doctor.formats.tflite import TFLiteSource
from doctor.registry import Problem, rule
from doctor.targets import Target

_BUILT_IN = ("TFLite_Detection_PostProcess", "AudioSpectrogram", "Mfcc", "NumericVerify")
# The default delegate has kernels for these.
_DELEGATED = ("Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D")


@rule(
    "LITE002",
    family="tflite",
    runtimes=["litert"],
    fixers=[],
    messages=["Encountered unresolved custom op", "edgetpu-custom-op"],
)
def custom_operators(source: TFLiteSource, target: Target) -> Iterator[Problem]:
    """The file has a custom operator, or was compiled for an accelerator.

    MediaPipe and `allow_custom_ops` leave operators whose kernels the app must register. An Edge TPU file is one opaque
    block, which only that device's delegate runs.

    Link the library or load the delegate, or start from the file before compilation.
    """
    for operator in source.operators():
        if operator.name == "edgetpu-custom-op":
            yield Problem("the network was compiled for the Edge TPU", operator.label)
        elif operator.name in _DELEGATED:
            yield Problem(f"`{operator.name}` runs only with the XNNPACK delegate", operator.label, severity="warning")
        elif operator.is_custom and not operator.name.startswith("Flex") and operator.name not in _BUILT_IN:
            yield Problem(f"the runtime has no kernel for the custom operator `{operator.name}`", operator.label)
