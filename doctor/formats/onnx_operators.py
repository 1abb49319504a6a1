"""What ONNX's operators mean, as far as both the rules and the fixers must know it."""

import onnx

BROADCASTING = (
    "Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Mean", "Min", "Mod",
    "Mul", "Or", "Pow", "PRelu", "Sub", "Sum", "Where", "Xor",
)  # fmt: skip


def training_switch(node: onnx.NodeProto) -> str | None:
    """The name of the tensor that makes a Dropout live when it is true."""
    has_switch = node.op_type == "Dropout" and len(node.input) > 2 and node.input[2]
    return node.input[2] if has_switch else None


def uses_batch_statistics(node: onnx.NodeProto) -> bool:
    """Before opset 14, a BatchNormalization is in training mode when it also gives the statistics."""
    if node.op_type != "BatchNormalization":
        return False
    return any(node.output[1:]) or any(entry.name == "training_mode" and entry.i for entry in node.attribute)


def has_definition(schema: onnx.defs.OpSchema | None) -> bool:
    """Whether ONNX defines the operator by others, which a runtime can run in its place."""
    return bool(schema and (schema.has_function or schema.has_context_dependent_function))  # type: ignore[attr-defined]
