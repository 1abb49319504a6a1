from collections.abc import Iterator

from doctor.formats.tflite import TFLiteSource
from doctor.registry import Problem, rule
from doctor.targets import Target
from doctor_rules.tables import table_for


@rule(
    "MICRO001",
    family="tflite",
    runtimes=["micro"],
    fixers=["write-tflite"],
    messages=["Failed to get registration from op code"],
)
def micro_operator(source: TFLiteSource, target: Target) -> Iterator[Problem]:
    """TFLite Micro has no kernel for this operator, or the resolver was not given it.

    Micro has about two thirds of the builtins, and a program links only those that it adds to its resolver.

    `fix` rewrites the node in operators that Micro has, and writes a `run.cpp` whose resolver has exactly those used.
    """
    table = table_for(target)
    for operator in source.operators():
        if operator.name.startswith("Flex") or operator.name in table["refused"].split():
            yield Problem(f"there is no kernel for `{operator.name}`", operator.label, table.note, repairable=None)
