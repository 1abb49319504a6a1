"""Whether `fix` has a way to rewrite an operator. The fixers answer through a hook, since rules do not import them."""

import onnx

from doctor import registry
from doctor.formats.onnx_view import standard

# Stands in a rule's `fixers` for whichever lowering the runtime takes.
LOWERINGS = "lowerings"


def has_lowering(node: onnx.NodeProto) -> bool:
    return bool(registry.hook("has-lowering")(f"{standard(node.domain)}:{node.op_type}".lstrip(":")))
