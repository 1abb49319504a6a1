"""Works out the input sizes that a model's weights ask for, where its inputs are declared open."""

import math
from collections.abc import Collection, Iterator, Mapping

from doctor.hints import Shape
from doctor_fixers.onnx.build import rebuild
from doctor_fixers.onnx.graph import Graph, Node, Value

_MOST_TRIES = 24
_MOST_ELEMENTS = 2**26
# The patches and strides of which a picture's side is usually a multiple.
_UNITS = (32, 16, 14, 8, 1)


def shapes_that_fit(graph: Graph, guess: Mapping[str, Shape], given: Collection[str]) -> dict[str, Shape] | None:
    """At the first node whose operands disagree, scales open sizes by their ratio, and keeps what gets further."""
    shapes, tries = dict(guess), iter(range(_MOST_TRIES))
    clash = _first_clash(graph, shapes)
    while clash:
        for option, _ in zip(_rescaled(graph, shapes, given, clash[1]), tries, strict=False):
            if not (later := _first_clash(graph, option)) or later[0] > clash[0]:
                shapes, clash = option, later
                break
        else:
            return None
    return shapes if shapes != guess else None


def _first_clash(graph: Graph, shapes: Mapping[str, Shape]) -> tuple[int, float] | None:
    """The node's place in the graph, and the size that its constant wants over the size that it gets."""
    clashes: list[tuple[int, float]] = []
    places = iter(range(len(graph.nodes)))

    def watch(node: Node) -> None:
        place = next(places)
        if not clashes and all(value.is_static for value in node.operands):
            clashes.extend((place, wanted / got) for wanted, got in _paired_sizes(node) if 0 < got != wanted > 0)

    inputs = [Value(value.dtype, shapes.get(value.name, value.shape), value.name) for value in graph.inputs]
    rebuild(graph, watch, inputs)
    return clashes[0] if clashes else None


def _paired_sizes(node: Node) -> Iterator[tuple[int, int]]:
    """Sizes that must be equal: a constant's, and a computed tensor's."""
    if len(node.operands) < 2 or len(node.variables) != 1:
        return
    tensor, fixed = node.variables[0], next((value for value in node.operands if value.const is not None), None)
    if not fixed or not fixed.rank or not tensor.rank:
        return
    if node.op == "Conv" and tensor is node[0] and min(fixed.rank, tensor.rank) > 2:
        yield fixed.dims[1] * node.attr("group"), tensor.dims[1]
    elif node.op in ("MatMul", "Gemm") and tensor is node[0] and fixed.rank == 2 and not node.attr("transA"):
        yield fixed.dims[node.attr("transB", 0)], tensor.dims[-1]
    elif node.op == "Reshape" and tensor is node[0] and min(fixed.ints, default=0) > 0:
        yield math.prod(fixed.ints), tensor.size
    elif node.op in ("Add", "Sub", "Mul", "Div"):
        yield from (pair for pair in zip(fixed.dims[::-1], tensor.dims[::-1], strict=False) if 1 not in pair)


def _rescaled(
    graph: Graph, shapes: Mapping[str, Shape], given: Collection[str], ratio: float
) -> Iterator[dict[str, Shape]]:
    for value in (value for value in graph.inputs if value.name in shapes and value.name not in given):
        shape = shapes[value.name]
        axes = [axis for axis, size in enumerate(value.shape or ()) if size is None and axis > 0]
        changes: list[dict[int, int]] = []
        if len(shape) == 4 and len(sides := [axis for axis in axes if shape[axis] > 4]) == 2:
            side = shape[sides[0]] * math.sqrt(ratio)
            changes += [dict.fromkeys(sides, size) for size in dict.fromkeys(round(side / u) * u for u in _UNITS)]
        changes += [{axis: round(shape[axis] * ratio)} for axis in axes]
        for change in changes:
            option = tuple(change.get(axis, size) for axis, size in enumerate(shape))
            if option != shape and 0 < math.prod(option) <= _MOST_ELEMENTS:
                yield {**shapes, value.name: option}
