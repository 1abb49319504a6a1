"""Holds tensors that float16 cannot hold at a smaller scale. Scales are powers of two, so no digit changes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from doctor_fixers.onnx.build import origin, remake
from doctor_fixers.onnx.graph import Graph, Node, Value

# A quarter of float16's largest number, which leaves room for inputs that were not tried.
ROOMY = 2.0**14
# Scaling the first operand of these scales their result alike.
_LINEAR = (
    "Abs", "AveragePool", "CumSum", "DepthToSpace", "Expand", "Flatten", "Gather", "LeakyRelu", "MaxPool", "Neg",
    "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "Relu", "Reshape", "Resize", "Slice",
    "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze", "GlobalAveragePool",
)  # fmt: skip
# And these, if all their float operands are scaled.
_ALIKE = ("Add", "Clip", "Concat", "Max", "Min", "Pad", "Sub", "Sum", "Where")
_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Mul")


@dataclass(frozen=True)
class _Held:
    """The true value is `value * 2 ** shift`."""

    value: Value
    shift: int = 0

    def at(self, shift: int) -> Value:
        return self.value * 2.0 ** (self.shift - shift) if shift != self.shift and self.value.is_float else self.value


def rescaled(graph: Graph, peaks: Mapping[Value, float]) -> Graph:
    """`peaks` has the largest size that each tensor reaches. Each is at its true scale again as soon as it fits."""
    held: dict[Value, _Held] = {}
    for node in graph.nodes:
        operands = [value and held.get(value, _Held(value)) for value in node.inputs]
        peak = max(peaks.get(value, 0) for value in node.outputs)
        needed = math.ceil(math.log2(peak / ROOMY)) if 2 * ROOMY < peak < math.inf else 0
        with origin(node.origin):
            results, shift = _scaled(node, operands, needed)
            for old, new in zip(node.outputs, results, strict=True):
                held[old] = _Held(new, shift) if needed else _Held(_Held(new, shift).at(0))
    return replace(graph, outputs=[held.get(value, _Held(value)).at(0) for value in graph.outputs])


def _scaled(node: Node, operands: list[Any], needed: int) -> tuple[list[Value], int]:
    """The node's results, and their shift."""
    shifts = [operand.shift if operand else 0 for operand in operands]
    wanted, result = _shifts(node, shifts, needed) if needed or any(shifts) else ([], 0)
    wanted += [0] * (len(operands) - len(wanted))
    results = remake(node, [operand and operand.at(shift) for operand, shift in zip(operands, wanted, strict=True)])
    if node.op == "Log" and wanted[0]:
        return [results[0] + wanted[0] * math.log(2)], 0
    return results, result


def _shifts(node: Node, given: list[int], needed: int) -> tuple[list[int], int]:
    """Those to give the first operands, and the one that the result then has."""
    if node.op in _LINEAR:
        return [shift := max(given[0], needed)], shift
    if node.op in _ALIKE:
        return [shift := max(*given, needed)] * len(given), shift
    if node.op in _PRODUCTS:
        first, second = given[:2]
        lacking = max(0, needed - first - second)
        if node[0].const is not None or node[1].const is not None:
            # Small weights would lose digits.
            first, second = (first + lacking, second) if node[0].const is None else (first, second + lacking)
        else:
            first, second = first + (lacking + 1) // 2, second + (lacking + 1) // 2
        return [first, second, first + second][: len(given)], first + second
    if node.op == "Div":
        return [first := max(given[0], given[1] + needed if needed else 0), given[1]], first - given[1]
    if node.op == "Pow" and node[1].const is not None and node[1].array.tolist() in (2, [2]):
        return [shift := max(given[0], (needed + 1) // 2)], 2 * shift
    if node.op == "Sqrt":
        return [shift := given[0] + given[0] % 2], shift // 2
    if node.op == "Reciprocal":
        return given[:1], -given[0]
    return (given[:1] if node.op == "Log" else []), 0
