from collections.abc import Iterator

from doctor.formats.tflite import TFLiteSource
from doctor.registry import Problem, rule
from doctor.targets import Target
from doctor_rules.tables import table_for


@rule(
    "GPU001",
    family="tflite",
    runtimes=["litert-gpu"],
    fixers=["write-tflite"],
    messages=[
        "operations are not supported by GPU delegate",
        "Some ops are not accelerated",
        "operations will run on the GPU",
    ],
)
def gpu_operator(source: TFLiteSource, target: Target) -> Iterator[Problem]:
    """The GPU accelerator has no kernel for this operator.

    The model is then refused, or split: each part on the CPU costs a copy in both directions, and takes its neighbours
    along. `is_fully_accelerated()` does not show this, because it counts the CPU's own delegate.

    `fix` rewrites the node in operators that the accelerator has. Otherwise it names the nodes that stay on the CPU.
    """
    table = table_for(target)
    for operator in source.operators():
        if operator.is_custom or operator.name in table["refused"].split():
            yield Problem(f"`{operator.name}` is left to the CPU", operator.label, table.note, repairable=None)
