"""Builtins in the forms that the GPU accelerator takes. The search lowers what is declined or refused."""

from collections.abc import Callable, Sequence

import numpy as np

from doctor_fixers.backends.tflite.builtins import PREFIX, builtin, int32
from doctor_fixers.backends.tflite.counterparts import REDUCTIONS
from doctor_fixers.backends.tflite.fixed import without_int64
from doctor_fixers.onnx.build import Results, make, rebuild
from doctor_fixers.onnx.graph import Graph, Node, Value
from doctor_fixers.onnx.shaping import require

MOST_AXES = 4


def for_gpu(graph: Graph) -> Graph:
    for node in graph.nodes:
        values = (*node.operands, *node.outputs)
        require(all(value.is_static for value in values), "the GPU accelerator needs every size fixed")
        fits = node.name == "RESHAPE" or all(value.rank <= MOST_AXES for value in values)
        require(fits, f"the GPU accelerator takes at most {MOST_AXES} axes")
    return rebuild(without_int64(graph), _rewritten)


def _rewritten(node: Node) -> Results:
    if node.name in _REWRITES and "scales" not in node.attrs:
        return _REWRITES[node.name](node)
    if (
        node.output.dims == []
        and all(value.size == 1 for value in node.operands)
        and any(v.rank for v in node.operands)
    ):
        return make(node.op, node.inputs, node.attrs, [Value(node.output.dtype, (1,))])
    return None


def _reshaped(value: Value, dims: Sequence[int]) -> Value:
    """A scalar becomes a vector of one, since the accelerator takes an empty list of sizes for a missing one."""
    dims = dims or [1]
    source = maker[0] if (maker := value.made_by(f"{PREFIX}RESHAPE")) and "scales" not in maker.attrs else value
    return source if source.dims == list(dims) else builtin("RESHAPE", [source, int32(dims)], source, tuple(dims))


def _on_four_axes(node: Node, *parameters: Value) -> Value:
    """With fewer, the accelerator takes the first for a batch and the last for channels, and some kernels go astray."""
    added = [1] * (MOST_AXES - node[0].rank)
    like = Value(node.output.dtype, (*added, *node.output.dims))
    [result] = make(node.op, [_reshaped(node[0], added + node[0].dims), *parameters], node.attrs, [like])
    return _reshaped(result, node.output.dims)


def _pad(node: Node) -> Value:
    pads = np.pad(node[1].array, [(MOST_AXES - node[0].rank, 0), (0, 0)])
    return _on_four_axes(node, int32(pads), *node.operands[2:])


def _reduction(node: Node) -> Results:
    """It refuses to give a scalar."""
    added = MOST_AXES - node[0].rank
    dims = [1] * added + node[0].dims
    if not (axes := [axis % node[0].rank + added for axis in node[1].ints if node[0].dims[axis] > 1]):
        return _reshaped(node[0], node.output.dims)
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(dims))
    reduced = builtin(
        node.name, [_reshaped(node[0], dims), int32(axes)], node.output, kept, table="Reducer", keepDims=True
    )
    return _reshaped(reduced, node.output.dims)


def _strided_slice(node: Node) -> Value:
    """The accelerator works the result's shape out from the bounds as they are written."""
    bounds = zip(*(operand.ints for operand in node.operands[1:]), strict=True)
    ranges = [range(size)[slice(*own)] for size, own in zip(node[0].dims, bounds, strict=True)]
    require(all(taken.step > 0 for taken in ranges), "the GPU accelerator slices only forwards")
    ranges = [range(1)] * (MOST_AXES - len(ranges)) + ranges
    columns = zip(*((taken.start, taken.start + len(taken) * taken.step, taken.step) for taken in ranges), strict=True)
    return _on_four_axes(node, *map(int32, columns))


def _gather(node: Node) -> Results:
    """Its positions must be a vector."""
    require(not node.attr("batchDims"), "the GPU accelerator gathers no batches")
    if node[1].rank == 1:
        return None
    dims, count = node[0].dims, node[1].size
    dims[node.attr("axis")] = count
    positions = _reshaped(node[1], [count]) if node[1].const is None else int32(node[1].ints)
    return _reshaped(builtin("GATHER", [node[0], positions], node.output, tuple(dims), **node.attrs), node.output.dims)


_REWRITES: dict[str, Callable[[Node], Results]] = {
    "GATHER": _gather,
    "RESHAPE": lambda node: _reshaped(node[0], node.output.dims) if node[0].node or not node.output.rank else None,
    "STRIDED_SLICE": _strided_slice,
    **dict.fromkeys(REDUCTIONS.values(), _reduction),
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD"), _pad),
}
