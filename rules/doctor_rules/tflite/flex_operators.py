from collections.abc import Iterator

from doctor.formats.tflite import TFLiteSource
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "LITE001",
    family="tflite",
    runtimes=["litert"],
    fixers=["read-tflite", "write-tflite"],
    messages=[r"Select TensorFlow op\(s\)", r"Flex[A-Z]\w+"],
)
def flex_operators(source: TFLiteSource, target: Target) -> Iterator[Problem]:
    """The file needs TensorFlow's own kernels (Select TensorFlow ops, or Flex).

    LiteRT cannot run them from Python, and an app must link a large extra library.

    `fix` replaces the ones that it can with builtins. Converting the source again with `fix` is better still.
    """
    for operator in () if target.series == "tflite" and (2, 15) <= target.version < (2, 19) else source.operators():
        if operator.name.startswith("Flex"):
            yield Problem(f"`{operator.name}` needs TensorFlow's kernels", operator.label, repairable=None)
