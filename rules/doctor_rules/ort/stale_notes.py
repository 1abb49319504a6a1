from collections.abc import Iterator

import onnx

from doctor.formats.onnx import port_of
from doctor.formats.onnx_view import OnnxView
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "ORT007",
    family="onnx",
    runtimes=["ort"],
    fixers=["write-onnx"],
    messages=["Can't merge shape info", "Shape mismatch attempting to re-use buffer", "does not match expected type"],
)
def stale_notes(view: OnnxView, target: Target) -> Iterator[Problem]:
    """A recorded type or shape is not what the graph computes.

    The notes outlived an edit, such as a conversion to float16. ONNX Runtime refuses a wrong type, and may trust a
    wrong shape when it plans memory.

    `fix` drops the notes and infers them again.
    """
    if not view.original.graph.value_info:
        return
    bare = onnx.ModelProto()
    bare.CopyFrom(view.original)
    del bare.graph.value_info[:]
    fresh = OnnxView(bare, view.hints)
    for note in view.original.graph.value_info:
        noted, actual = port_of(note), fresh.port(note.name)
        if noted.dtype and actual.dtype and noted.dtype != actual.dtype:
            yield Problem(f"it is recorded as {noted.dtype}, and is {actual.dtype}", note.name)
        elif actual.shape and None not in actual.shape and not noted.accepts(actual.shape):  # type: ignore[arg-type]
            yield Problem("its recorded shape is not the one that it has", note.name, severity="warning")
