from collections.abc import Iterator

from doctor.formats.onnx import label
from doctor.formats.onnx_view import OnnxView
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "ORT006",
    family="onnx",
    runtimes=["ort"],
    fixers=["write-onnx"],
    messages=["Unrecognized attribute", "is deprecated in domain_version", "has input size .* not in range"],
)
def wrong_opset_form(view: OnnxView, target: Target) -> Iterator[Problem]:
    """A node does not match the opset that the file is stamped with.

    The stamp was changed, or nodes were added, without rewriting them. Squeeze, the reductions and Upsample are the
    usual ones.

    `fix` moves attributes to inputs and back, as the opset wants.
    """
    for node in view.nodes:
        if not (schema := view.schema(node)):
            continue
        if schema.deprecated:
            yield Problem(f"`{node.op_type}` is withdrawn at this opset", label(node))
        elif not schema.min_input <= len(node.input) <= schema.max_input:
            yield Problem(f"`{node.op_type}` cannot have {len(node.input)} inputs at this opset", label(node))
        for attribute in node.attribute:
            if attribute.name not in schema.attributes and not attribute.name.startswith("__"):
                yield Problem(f"`{node.op_type}` has no attribute `{attribute.name}` at this opset", label(node))
