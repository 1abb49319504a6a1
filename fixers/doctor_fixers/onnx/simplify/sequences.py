"""A sequence whose elements are known becomes those elements."""

from doctor_fixers.onnx.build import Results, make, op, simplifier
from doctor_fixers.onnx.graph import Decline, Node, Value, constant


def _elements(sequence: Value) -> list[Value]:
    if not (maker := sequence.made_by("SequenceConstruct", "SequenceEmpty")):
        raise Decline("its elements are not known")
    return maker.operands


@simplifier("SequenceAt")
def element(node: Node) -> Results:
    elements, position = _elements(node[0]), node[1].ints[0]
    return elements[position] if -len(elements) <= position < len(elements) else None


@simplifier("SequenceLength")
def length(node: Node) -> Results:
    return constant(len(_elements(node[0])), "int64")


@simplifier("SequenceInsert")
def insert(node: Node) -> Results:
    elements = _elements(node[0])
    elements.insert(node[2].ints[0] if node.input(2) else len(elements), node[1])
    return op.SequenceConstruct(*elements)


@simplifier("SequenceErase")
def erase(node: Node) -> Results:
    elements, position = _elements(node[0]), node[1].ints[0] if node.input(1) else -1
    kept = [value for index, value in enumerate(elements) if index != position % len(elements)]
    return op.SequenceConstruct(*kept) if kept else None


@simplifier("ConcatFromSequence")
def concat(node: Node) -> Results:
    elements, axis = _elements(node[0]), node.attr("axis")
    if node.attr("new_axis"):
        elements = [op.Unsqueeze(value, [axis]) for value in elements]
    return op.Concat(*elements, axis=axis) if elements else None


@simplifier("SplitToSequence")
def split(node: Node) -> Results:
    axis = node.attr("axis")
    total = node[0].dim(axis)
    sizes = node[1].ints if node.input(1) else [1]
    if not node.input(1) or not node[1].rank:
        sizes = [min(sizes[0], total - start) for start in range(0, total, sizes[0])]
    parts = make("Split", [node[0], sizes], {"axis": axis}, len(sizes))
    if not node.input(1) and not node.attr("keepdims"):
        parts = [op.Squeeze(part, [axis]) for part in parts]
    return op.SequenceConstruct(*parts)
