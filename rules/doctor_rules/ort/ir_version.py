from collections.abc import Iterator

from doctor.formats.onnx_view import OnnxView
from doctor.registry import Problem, rule
from doctor.targets import Target
from doctor_rules.tables import table_for


@rule("ORT001", family="onnx", runtimes=["ort"], fixers=["write-onnx"], messages=["Unsupported model IR version"])
def ir_version(view: OnnxView, target: Target) -> Iterator[Problem]:
    """The file's IR version is newer than this ONNX Runtime knows.

    The `onnx` package stamps its newest IR version on whatever it builds, often ahead of the runtime.

    `fix` writes the lowest version that the opset allows.
    """
    table = table_for(target)
    if view.original.ir_version > table["ir_version"]:
        message = f"IR version {view.original.ir_version} is past the limit of {table['ir_version']}"
        yield Problem(message, note=table.note, severity="warning" if table.is_older else None)
