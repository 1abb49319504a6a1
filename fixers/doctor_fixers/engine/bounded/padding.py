"""A tensor of a data-dependent length becomes one of its largest length, and a count of the real entries."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from doctor import limits
from doctor.formats.onnx_operators import BROADCASTING
from doctor_fixers.engine.bounded.counts import Count, Counts
from doctor_fixers.onnx.build import Results, op, origin, rebuild, remake
from doctor_fixers.onnx.graph import Decline, Graph, Node, Value, constant
from doctor_fixers.onnx.lowerings.control_flow import unroll_loop
from doctor_fixers.onnx.lowerings.gathers import compress_by_gather
from doctor_fixers.onnx.lowerings.ranking import padded_suppression
from doctor_fixers.onnx.shaping import (
    UNARY,
    affordable,
    as_float,
    exact_cast,
    indicator,
    part,
    require,
    reshape,
)

# Each box that suppression may pick costs about 40 nodes.
_MOST_PICKS = limits.MAX_UNROLLED_NODES // 40
_NEUTRAL = {"ReduceSum": 0, "ReduceProd": 1, "ReduceMax": -3e38, "ReduceMin": 3e38}


@dataclass(frozen=True)
class Padded:
    """Along `axis`, only the first `count` entries are real."""

    value: Value
    axis: int
    count: Count

    @property
    def mask(self) -> Value:
        positions = np.arange(self.value.dims[self.axis]).reshape(-1, *[1] * (self.value.rank - 1 - self.axis))
        return indicator(op.Greater(self.count.value, positions))

    def filled(self, fill: float) -> Value:
        return exact_cast(as_float(self.value) * self.mask + (1 - self.mask) * fill, self.value.dtype)


Operand = Value | Padded | None


def bound_sizes(graph: Graph) -> Graph | None:
    """None if there is nothing to pad, or the size of an output depends on the data."""

    def plainer(node: Node) -> Results:
        return unroll_loop(node) if node.op == "Loop" else compress_by_gather(node) if node.op == "Compress" else None

    if all(value.is_static for node in graph.all_nodes() for value in node.outputs):
        return None
    try:
        graph, padder, new = rebuild(graph, plainer), _Padder(), dict[Value | None, Operand]()
        picks = sum(min(node[2].ints[0], _MOST_PICKS) for node in graph.nodes if node.op == "NonMaxSuppression")
        require(picks < _MOST_PICKS)
        for node in graph.nodes:
            with origin(node.origin):
                results = padder.compute(node, [new.get(value, value) for value in node.inputs])
                new |= zip(node.outputs, map(_settled, results), strict=False)
    except Decline:
        return None
    outputs = [value for old in graph.outputs if isinstance(value := new.get(old, old), Value) and value.is_static]
    bounded = replace(graph, outputs=outputs)
    return bounded if len(outputs) == len(graph.outputs) and len(bounded.nodes) <= limits.MAX_UNROLLED_NODES else None


def _settled(result: Value | Padded) -> Value | Padded:
    if isinstance(result, Padded) and not result.count.terms:
        return part(result.value, result.axis, 0, int(result.count.base))
    return result


def _plain(operand: Operand) -> Any:
    return operand.value if isinstance(operand, Padded) else operand


def _compacted(value: Value, axis: int, mask: Value, count: Count | None = None) -> Padded:
    """The entries that `mask` marks, moved to the front."""
    length = mask.size
    affordable(length, length)
    row = reshape(mask, [1, length])
    places = row @ np.tri(length, k=-1).T
    sources = op.ReduceSum(
        op.Relu(1 - op.Abs(places - np.arange(length)[:, None])) * (row * np.arange(length)[None]), [1], keepdims=0
    )
    return Padded(
        op.Gather(value, exact_cast(sources, np.int64), axis=axis),
        axis,
        count or Count.between(op.ReduceSum(row), 0, length),
    )


class _Padder:
    def __init__(self) -> None:
        self.counts = Counts()

    def compute(self, node: Node, inputs: list[Operand]) -> list[Any]:
        padded = [operand for operand in inputs if isinstance(operand, Padded)]
        if not padded:
            results = remake(node, inputs)
            if all(value.is_static for value in results):
                return results
        rule: Any = self._elementwise if node.op in (*UNARY, *BROADCASTING) else getattr(self, f"_{node.op}", None)
        rule = (
            self._reduction
            if node.op in _NEUTRAL
            else self._reshaping
            if node.op in ("Reshape", "Squeeze", "Unsqueeze")
            else rule
        )
        if not rule:
            raise Decline(f"{node.op} has no padded form")
        result = rule(node, inputs, padded[0] if padded else None)
        return result if isinstance(result, list) else [result]

    def _length(self, operand: Operand, axis: int) -> Count:
        return (
            operand.count if isinstance(operand, Padded) and operand.axis == axis else Count(_plain(operand).dims[axis])
        )

    def _on_other_axes(self, node: Node, inputs: list[Operand], like: Padded) -> list[Padded]:
        return [replace(like, value=value) for value in remake(node, list(map(_plain, inputs)))]

    def _NonZero(self, node: Node, inputs: list[Operand], like: Padded | None) -> Padded:
        source = like.filled(0) if like else _plain(inputs[0])
        positions = np.indices(source.dims).reshape(source.rank, -1)
        return _compacted(constant(positions, np.int64), 1, op.Abs(op.Sign(as_float(source))))

    def _NonMaxSuppression(self, node: Node, inputs: list[Operand], like: Padded | None) -> Padded:
        rows, real = padded_suppression(replace(node, inputs=tuple(map(_plain, inputs))), like.mask if like else None)
        return _compacted(exact_cast(rows, np.int64), 0, real)

    def _Shape(self, node: Node, inputs: list[Operand], like: Padded) -> Value:
        lengths = [self._length(like, axis) for axis in range(like.value.rank)][node.attr("start") : node.attr("end")]
        return self.counts.as_tensor(lengths, [len(lengths)])

    def _Size(self, node: Node, inputs: list[Operand], like: Padded) -> Value:
        return self.counts.as_tensor([like.count * (like.value.size // like.value.dims[like.axis])], [])

    def _elementwise(self, node: Node, inputs: list[Operand], like: Padded | None) -> Padded:
        assert like
        from_end = like.axis - like.value.rank
        require(all(v.axis - v.value.rank == from_end for v in inputs if isinstance(v, Padded)))
        spans = [
            v for v in inputs if v and _plain(v).rank >= -from_end and (isinstance(v, Padded) or v.dims[from_end] > 1)
        ]
        room = min(_plain(v).dims[from_end] for v in spans)
        [result] = remake(
            node, [part(_plain(v), from_end, 0, room) if any(v is span for span in spans) else v for v in inputs]
        )
        return Padded(
            result, result.rank + from_end, like.count if all(isinstance(v, Padded) for v in spans) else Count(room)
        )

    def _reduction(self, node: Node, inputs: list[Operand], like: Padded) -> Value | Padded:
        axes = [axis % like.value.rank for axis in (node[1].ints if node.input(1) else range(like.value.rank))]
        [result] = remake(node, [like.filled(_NEUTRAL[node.op]), *inputs[1:]])
        if like.axis not in axes:
            return Padded(
                result, like.axis - (0 if node.attr("keepdims") else sum(axis < like.axis for axis in axes)), like.count
            )
        if (
            node.op == "ReduceSum"
            and result.size == 1
            and (cast := like.value.made_by("Cast"))
            and cast[0].dtype == np.bool_
        ):
            self.counts.known[result] = [Count.between(result, 0, like.value.size)]
        return result

    def _reshaping(self, node: Node, inputs: list[Operand], like: Padded | None) -> Padded:
        require(like and like.value.dims[like.axis] > 1)
        assert like
        [result] = remake(node, list(map(_plain, inputs)))
        before, long = like.value.dims, [axis for axis, size in enumerate(result.dims) if size > 1]
        require([size for size in before if size > 1] == [result.dims[axis] for axis in long])
        return Padded(result, long[sum(size > 1 for size in before[: like.axis])], like.count)

    def _Transpose(self, node: Node, inputs: list[Operand], like: Padded) -> Padded:
        return Padded(remake(node, [like.value])[0], list(node.attr("perm")).index(like.axis), like.count)

    def _Split(self, node: Node, inputs: list[Operand], like: Padded | None) -> list[Padded]:
        require(like and node.attr("axis") % like.value.rank != like.axis)
        assert like
        return self._on_other_axes(node, inputs, like)

    def _Concat(self, node: Node, inputs: list[Operand], like: Padded) -> Padded | list[Padded]:
        if node.attr("axis") % like.value.rank != like.axis:
            return self._on_other_axes(node, inputs, like)
        parts = [
            v if isinstance(v, Padded) else Padded(_plain(v), like.axis, self._length(v, like.axis)) for v in inputs
        ]
        require(all(each.axis == like.axis for each in parts))
        mask = op.Concat(*(reshape(each.mask, [-1]) for each in parts), axis=0)
        joined = op.Concat(*(each.filled(0) for each in parts), axis=like.axis)
        return _compacted(joined, like.axis, mask, sum((each.count for each in parts), Count(0)))

    def _Gather(self, node: Node, inputs: list[Operand], like: Padded) -> Value | Padded:
        source, indices = inputs
        axis = node.attr("axis", 0) % _plain(source).rank
        [result] = remake(node, [_plain(source), indices.filled(0) if isinstance(indices, Padded) else indices])
        if isinstance(source, Padded) and source.axis != axis:
            require(node.op == "Gather" and not isinstance(indices, Padded))
            return Padded(result, source.axis + (result.rank - source.value.rank) * (source.axis > axis), source.count)
        # A negative index would count from the padding.
        require(isinstance(indices, Padded) or _plain(indices).const is None or _plain(indices).array.min() >= 0)
        offset = axis if node.op == "Gather" else 0
        return Padded(result, offset + indices.axis, indices.count) if isinstance(indices, Padded) else result

    _GatherND = _GatherElements = _Gather

    def _TopK(self, node: Node, inputs: list[Operand], like: Padded | None) -> list[Padded]:
        source, [count] = _plain(inputs[0]), self.counts.of(_plain(inputs[1]))
        axis = node.attr("axis") % source.rank
        require(not like or like.axis == axis)
        source = like.filled(-3e38 if node.attr("largest") else 3e38) if like else source
        return [
            Padded(value, axis, count) for value in remake(node, [source, [int(min(count.high, source.dims[axis]))]])
        ]

    def _Range(self, node: Node, inputs: list[Operand], like: None) -> Padded:
        require(_plain(inputs[0]).ints == [0] and _plain(inputs[2]).ints == [1])
        [count] = self.counts.of(_plain(inputs[1]))
        affordable(count.high)
        return Padded(constant(np.arange(int(count.high)), node.output.dtype), 0, count)

    def _Expand(self, node: Node, inputs: list[Operand], like: Padded | None) -> Value | Padded:
        lengths = self.counts.of(_plain(inputs[-1]))
        require(not like and (node.op != "Expand" or _plain(inputs[0]).size == 1))
        affordable(*(length.high for length in lengths))
        return self._sized(remake(node, [*inputs[:-1], [int(length.high) for length in lengths]])[0], lengths)

    _ConstantOfShape = _Expand

    def _Slice(self, node: Node, inputs: list[Operand], like: Padded | None) -> Value | Padded:
        value, starts, ends = _plain(inputs[0]), _plain(inputs[1]).ints, self.counts.of(_plain(inputs[2]))
        lengths = [self._length(inputs[0], axis) for axis in range(value.rank)]
        require(not node.input(4) or set(node[4].ints) == {1})
        for axis, start, end in zip(node[3].ints if node.input(3) else range(len(starts)), starts, ends, strict=True):
            if lengths[axis].terms or end.terms:
                require(not start and end.high >= 0)
                lengths[axis] = lengths[axis].at_most(end if end.low >= 0 else self._from_the_front(end, lengths[axis]))
            else:
                value = part(value, axis, start, int(min(end.base, 2**31)))
                lengths[axis] = Count(value.dims[axis])
        return self._sized(value, lengths)

    def _from_the_front(self, end: Count, length: Count) -> Count:
        return Count.between(
            op.Relu(end.value + indicator(op.Less(end.value, 0)) * length.value), 0, max(end.high, length.high)
        )

    def _Pad(self, node: Node, inputs: list[Operand], like: Padded | None) -> Value | Padded:
        value, pads = like.filled(0) if like else _plain(inputs[0]), self.counts.of(_plain(inputs[1]))
        require(node.attr("mode") == "constant" and not node.input(3) and not (node.input(2) and node[2].array.any()))
        require(all(pad == Count(0) for pad in pads[: value.rank]))
        lengths = [self._length(inputs[0], axis) + pad for axis, pad in enumerate(pads[value.rank :])]
        affordable(*(length.high for length in lengths))
        extra = [max(0, int(length.high) - size) for length, size in zip(lengths, value.dims, strict=True)]
        return self._sized(op.Pad(value, [0] * value.rank + extra), lengths)

    @staticmethod
    def _sized(value: Value, lengths: list[Count]) -> Value | Padded:
        open_axes = [axis for axis, length in enumerate(lengths) if length.terms]
        require(len(open_axes) < 2)
        for axis, length in enumerate(lengths):
            value = part(value, axis, 0, int(min(length.high, value.dims[axis])))
        return Padded(value, open_axes[0], lengths[open_axes[0]]) if open_axes else value
