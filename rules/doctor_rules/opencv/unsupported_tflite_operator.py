from collections.abc import Iterator

from doctor.formats.tflite import TFLiteSource
from doctor.registry import Problem, rule
from doctor.targets import Target
from doctor_rules.tables import table_for


@rule("CV009", family="tflite", runtimes=["opencv"], fixers=["read-tflite"], messages=["Unsupported operator type"])
def unsupported_tflite_operator(source: TFLiteSource, target: Target) -> Iterator[Problem]:
    """This OpenCV's TFLite importer has no layer for the operator.

    The importer came in 4.8 and knows few operators.

    `fix` converts the model to ONNX, and repairs that.
    """
    if "tflite" in target.formats:
        table = table_for(target)
        for operator in source.operators():
            if not operator.is_custom and operator.name not in table["tflite"].split():
                yield Problem(f"no layer for `{operator.name}`", operator.label, table.note)
