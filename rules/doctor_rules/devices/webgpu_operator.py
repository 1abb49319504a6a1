from collections.abc import Iterator

from doctor.formats.onnx import label
from doctor.formats.onnx_view import OnnxView
from doctor.registry import Problem, rule
from doctor.targets import Target
from doctor_rules.repairs import LOWERINGS, has_lowering
from doctor_rules.tables import table_for


@rule(
    "WEB001",
    family="onnx",
    runtimes=["ort-webgpu"],
    fixers=[LOWERINGS],
    messages=["Some nodes were not assigned to the preferred execution providers", r"WebGPU leaves .* to the CPU"],
)
def webgpu_operator(view: OnnxView, target: Target) -> Iterator[Problem]:
    """The WebGPU provider leaves this operator to the CPU.

    The model still runs, but each such node makes the GPU stop and hand its tensors over. ONNX Runtime's warning about
    nodes that were not assigned is harmless if they only compute sizes, which it keeps on the CPU on purpose.

    `fix` rewrites the node in operators that stay on the GPU. Otherwise it names the nodes that do not.
    """
    table = table_for(target)
    for node in view.nodes:
        if node.op_type in table["on_cpu"].split():
            yield Problem(
                f"`{node.op_type}` is left to the CPU", label(node), table.note, repairable=has_lowering(node) or None
            )
