from collections.abc import Iterator

from doctor.formats.onnx import label
from doctor.formats.onnx_operators import has_definition
from doctor.formats.onnx_view import OnnxView, standard
from doctor.registry import Problem, rule
from doctor.targets import Target
from doctor_rules.repairs import LOWERINGS
from doctor_rules.tables import table_for


@rule(
    "ORT004",
    family="onnx",
    runtimes=["ort"],
    fixers=[LOWERINGS],
    messages=["Could not find an implementation for"],
)
def missing_kernel(view: OnnxView, target: Target) -> Iterator[Problem]:
    """ONNX Runtime has this operator, but not for this element type.

    ONNX allows more types than the runtime builds kernels for, so a model can pass `onnx.checker` and still be refused.
    The message names the operator and not the type.

    `fix` rewrites the node in operators that have the type. Failing that it casts around the node, which for float64
    drops precision.
    """
    table = table_for(target)
    for node in view.nodes:
        schema, domain = view.schema(node), standard(node.domain)
        if not schema or has_definition(schema):
            continue
        listed = table["kernels"].get(f"{domain}:{node.op_type}".lstrip(":"), ())
        kernels = [types for first, last, types in listed if first <= schema.since_version <= last]
        for formal, kind in view.typed_operands(node):
            taken = {name for types in kernels for name in types.get(formal.type_str, "").split()}
            # The runtime computes float16 in float32 by itself.
            if (
                taken
                and kind in formal.types
                and kind[7:-1].replace("float16", "float") not in taken
                and kind[7:-1] not in taken
            ):
                note = f"supported: {', '.join(sorted(taken))}. {table.note}".strip()
                yield Problem(f"no {kind[7:-1]} kernel for `{node.op_type}`", label(node), note)
