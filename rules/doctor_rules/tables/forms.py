"""A node's form: the few traits that decide whether an importer can take it. Probes and rules describe nodes alike."""

from collections.abc import Mapping

import onnx

from doctor.formats.onnx_operators import BROADCASTING
from doctor.formats.onnx_view import OnnxView

WORKS = "works"
_FLAGS = (
    "keepdims",
    "ceil_mode",
    "select_last_index",
    "transA",
    "largest",
    "exclusive",
    "reverse",
    "linear_before_reset",
    "antialias",
    "fmod",
)
# A trait condemns a form that was never probed only if this many probed forms have it, and all of them fail.
_ENOUGH_FORMS = 3


def _operand_letter(name: str, constants: set[str]) -> str:
    """Absent, constant or variable."""
    if not name:
        return "-"
    return "c" if name in constants else "v"


def traits_of(node: onnx.NodeProto, view: OnnxView, constants: set[str]) -> list[str]:
    pattern = "".join(_operand_letter(name, constants) for name in node.input).rstrip("-")
    traits = [f"operands={''.join(sorted(set(pattern))) if node.op_type == 'Concat' else pattern}"]
    first = view.port(next((name for name in node.input if name and name not in constants), ""))
    if first.dtype:
        traits.append(f"type={first.dtype}")
    if first.shape is not None:
        traits.append(f"rank={len(first.shape)}")
    if node.op_type in BROADCASTING and len(node.input) > 1 and (kind := _broadcast(node, view)):
        traits.append(f"broadcast={kind}")
    if node.op_type == "Gather" and len(node.input) > 1 and (shape := view.port(node.input[1]).shape) is not None:
        traits.append(f"indices={'one' if set(shape) <= {1} else 'many'}")
    if node.op_type == "Slice" and len(node.input) > 4 and (steps := view.values(node.input[4])) and set(steps) != {1}:
        traits.append(f"steps={'backwards' if min(steps) < 0 else 'strided'}")
    if node.op_type == "Split" and len(node.input) > 1 and len(set(view.values(node.input[1]) or ())) > 1:
        traits.append("parts=uneven")
    schema = view.schema(node)
    for attribute in sorted(node.attribute, key=lambda attribute: attribute.name):
        default = (
            schema.attributes[attribute.name].default_value
            if schema and attribute.name in schema.attributes
            else onnx.AttributeProto()
        )
        if attribute.s and attribute.s != default.s and attribute.name != "equation":
            traits.append(f"{attribute.name}={attribute.s.decode(errors='replace')}")
        elif attribute.name in _FLAGS and attribute.i != default.i:
            traits.append(f"{attribute.name}={attribute.i}")
        elif attribute.name == "dilations" and set(attribute.ints) != {1}:
            traits.append("dilated")
    return traits


def _broadcast(node: onnx.NodeProto, view: OnnxView) -> str | None:
    shapes = [shape for name in node.input if (shape := view.port(name).shape) is not None]
    if len(shapes) < len(node.input):
        return None
    rank = max(map(len, shapes))
    spans = sorted(
        {tuple(axis for axis, size in enumerate(shape, rank - len(shape)) if size != 1) for shape in shapes}, key=len
    )
    if len(spans) == 1:
        return "none"
    return {(): "scalar", (1,): "channel"}.get(spans[0], "general")


def judge(forms: Mapping[str, str], traits: list[str]) -> tuple[str, str] | None:
    """The verdict and the traits to blame, if the probes say that this form fails. `forms` are one operator's."""
    if forms and WORKS not in forms.values():
        return next(iter(forms.values())), ""
    if forms.get(" ".join(traits)) == WORKS:
        return None
    for trait in traits:
        verdicts = [verdict for form, verdict in forms.items() if trait in form.split()]
        if len(verdicts) >= _ENOUGH_FORMS and WORKS not in verdicts:
            return verdicts[0], trait
    return (verdict, ", ".join(traits)) if (verdict := forms.get(" ".join(traits))) else None
