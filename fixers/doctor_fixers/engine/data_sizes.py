"""Which outputs have a size that the inputs' values, and not only their shapes, can change."""

from doctor_fixers.engine.decisions import varying_values
from doctor_fixers.onnx.graph import Graph, Node, Value

_COUNTING = ("NonZero", "Compress", "Unique", "NonMaxSuppression", "If", "Loop", "StringSplit", "StringNormalizer")
# The place of the first operand that says how large the result is.
_SIZING = {"Range": 0, "ConstantOfShape": 0, "Resize": 2} | dict.fromkeys(
    ("Expand", "OneHot", "Pad", "Reshape", "Slice", "Split", "Tile", "TopK"), 1
)


def outputs_sized_by_data(graph: Graph) -> set[str]:
    varying, sized = varying_values(graph), set[Value]()
    for node in graph.nodes:
        if sized.intersection(node.operands) or _takes_size_from(node, varying):
            sized.update(node.outputs)
    return {name for name, value in zip(graph.names, graph.outputs, strict=True) if value in sized}


def _takes_size_from(node: Node, varying: set[Value]) -> bool:
    if node.op in _COUNTING:
        return not all(value.is_static for value in node.outputs)
    return node.op in _SIZING and not varying.isdisjoint(node.inputs[_SIZING[node.op] :])
