from collections.abc import Iterator

from doctor.formats.tflite import TFLiteSource
from doctor.registry import Problem, rule
from doctor.targets import Target
from doctor_rules.tables import table_for


@rule(
    "LITE003",
    family="tflite",
    runtimes=["litert"],
    fixers=["lower-operator-version"],
    messages=["Didn't find op for builtin opcode"],
)
def operator_versions(source: TFLiteSource, target: Target) -> Iterator[Problem]:
    """An operator's version is newer than the runtime.

    The converter was newer than the interpreter; FULLY_CONNECTED 12 is the usual one. On a microcontroller the same
    message can mean that the operator was not registered.

    `fix` lowers the version, and keeps that only if the numbers stay right. Otherwise it writes the model again.
    """
    table = table_for(target)
    for operator in source.operators():
        if not operator.is_custom and operator.version > (newest := table["versions"].get(operator.name, 0)):
            message = f"`{operator.name}` has version {operator.version}, past the runtime's {newest}"
            yield Problem(message, operator.label, table.note, "warning" if table.is_older else None)
